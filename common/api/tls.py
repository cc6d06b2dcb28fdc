"""Which Secrets a cluster uses for TLS: those that the spec names, and those that the operator issues."""

from dataclasses import dataclass
from functools import cached_property

from common.api.record import Record
from common.api.spec import Tls, TlsSpec
from common.digest import digest

PEER_PREFIX = "etcd-peer-"
_PORTS = {"peer": ("peer",), "client": ("server", "client")}
"""The sides that belong to each port, and that change together."""


@dataclass(frozen=True)
class Issued:
    """The names of what the operator issues for one cluster."""

    namespace: str
    cluster: str

    @property
    def authority(self) -> str:
        return f"{self.cluster}-ca"

    @property
    def peer(self) -> str:
        return f"{self.cluster}-operator-peer"

    @property
    def server(self) -> str:
        return f"{self.cluster}-operator-server"

    @property
    def client(self) -> str:
        return f"{self.cluster}-client"

    @property
    def peer_common_name(self) -> str:
        """Members accept no other peer, because the same CA signs for clients and may sign for other clusters."""
        return f"{PEER_PREFIX}{digest([self.namespace, self.cluster])}"

    def secrets_in(self, tls: Tls) -> set[str]:
        """A spec may name `<cluster>-client` for a Secret of its own, so the server's Secret decides on that one."""
        peer = {self.peer} if tls.peer_secret == self.peer else set()
        return peer | ({self.server, self.client} if tls.server_secret == self.server else set())


@dataclass(frozen=True)
class TlsChoice:
    spec: TlsSpec
    issued: Issued
    record: Record

    @cached_property
    def wanted(self) -> Tls:
        tls = self.spec.named
        if self.record.closed and not tls.peer_secret:
            tls |= Tls(peer_secret=self.issued.peer)
        if self.record.closed and not tls.server_secret:
            # The ca.crt of each Secret has the CAs that its holder trusts.
            tls |= Tls(
                server_secret=self.issued.server,
                client_secret=self.issued.client,
                server_trusted_ca_secret=tls.server_trusted_ca_secret or self.issued.client,
                client_trusted_ca_secret=tls.client_trusted_ca_secret or self.issued.server,
            )
        return tls

    @property
    def accepted(self) -> Tls:
        """A port keeps the Secrets that it has for as long as something is in the way of the wanted ones."""
        tls = self.wanted
        for port, sides in _PORTS.items():
            if self._obstacle_at(port):
                tls |= self.record.tls.only(*sides)
        return tls

    @property
    def obstacle(self) -> str:
        return next(filter(None, map(self._obstacle_at, _PORTS)), "")

    def _obstacle_at(self, port: str) -> str:
        record = self.record
        if not record.epoch or record.unmanaged or record.join:
            return ""
        has_auth = record.auth or record.auth_is_on
        root_needs_certificate = has_auth and record.tls.client_secret and not record.root_has_password
        if port == "client" and root_needs_certificate and not self.wanted.client_secret:
            advice = "Give root a password with enableAuth and rootPasswordSecret, or turn authentication off"
            return f"spec.security.tls: the members keep TLS, because root logs in by its certificate alone. {advice}"
        # Trusting both CAs does not help peers, which also check each other's common name.
        is_prepared = record.asleep or (port == "client" and self._trusts_both(_PORTS[port]))
        if self._changes_issuer(_PORTS[port][0]) and not is_prepared:
            why = f"spec.security.tls: the {port} port keeps its certificates, because the members would refuse the new"
            return f"{why} ones. Revert the spec, or set replicas to 0 and then back"
        return ""

    def _changes_issuer(self, side: str) -> bool:
        secrets = {self.record.tls.side(side)[0], self.wanted.side(side)[0]}
        return len(secrets) == 2 and "" not in secrets and bool(secrets & {self.issued.peer, self.issued.server})

    def _trusts_both(self, sides: tuple[str, ...]) -> bool:
        """An earlier edit has named the trusted CAs, which is the first step of a rotation by hand."""
        in_use = [side for side in sides if self.record.tls.side(side)[0]]
        return all(self.spec.side(side)[1] == self.record.tls.side(side)[1] != "" for side in in_use)
