"""Reads the Secrets with a cluster's certificates and with root's password."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

from common.api.cluster import Cluster
from common.api.model import Json
from common.api.record import Record
from common.api.spec import Tls
from common.errors import SecretMissing, SpecError
from common.etcd.endpoint import Access
from common.kube.client import Kube, data_of
from common.kube.errors import ObjectRefused

_TLS = "spec.security.tls"
_PASSWORD = "spec.security.rootPasswordSecret"
PASSWORDS = "passwords"
"""The key in the operator's own Secret. It has a password on each line, the newest first."""
MOST_PASSWORDS = 8


class NotIssued(SecretMissing):
    """A certificate that is issued for the cluster is not there yet."""


@dataclass(frozen=True)
class KeyPair:
    path: str
    certificate: bytes
    key: bytes = field(repr=False)


@dataclass(frozen=True)
class CABundle:
    path: str
    secret: str
    key: str
    bundle: bytes


@dataclass(frozen=True)
class Credentials:
    peer: KeyPair | None = None
    server: KeyPair | None = None
    client: KeyPair | None = None
    peer_trust: CABundle | None = None
    server_trust: CABundle | None = None
    client_trust: CABundle | None = None
    password: str = field(default="", repr=False)
    password_error: SpecError | None = None
    """Why the spec's password cannot be read, while a remembered one takes its place."""
    remembered: tuple[str, ...] = field(default=(), repr=False)
    """The passwords that the operator may have given to root, the newest first."""
    former: Access = field(default_factory=Access)
    """From Secrets that the spec no longer names, for the members that have yet to restart."""
    former_fault: str = ""

    @property
    def access(self) -> Access:
        former = self.former
        certificate, key = (
            (self.client.certificate, self.client.key) if self.client else (former.certificate, former.key)
        )
        ca = self.server_trust.bundle if self.server_trust else former.ca
        password, *others = dict.fromkeys(filter(None, (self.password, *self.remembered))) or [""]
        return Access(ca, certificate, key, password, tuple(others))

    @classmethod
    async def read(cls, kube: Kube, cluster: Cluster, record: Record) -> Self:
        """Raises SpecError when a Secret or a key is missing."""
        secrets = _Secrets(kube, cluster)
        tls = cluster.tls
        former = record.tls.only(*tls.lacking)
        try:
            peer, peer_trust = await secrets.side("peer", former if former.peer_secret else tls)
        except SpecError as error:
            raise SpecError(f"{_TLS}.peerSecret", _still_needed(error)) if former.peer_secret else error from None
        server, server_trust = await secrets.side("server", tls)
        client, client_trust = await secrets.side("client", tls)
        if cluster.spec.external and not server:  # no member of ours needs a server certificate
            server_trust = await secrets.trust("server", tls) if tls.server_trusted_ca_secret else client_trust
        remembered = await _remembered(kube, cluster) if record.auth and not record.unmanaged else ()
        credentials = cls(peer, server, client, peer_trust, server_trust, client_trust, remembered=remembered)
        name = cluster.spec.security.root_password_secret
        try:
            credentials = replace(credentials, password=name and await read_password(kube, cluster, name, _PASSWORD))
        except SpecError as error:
            if not remembered:
                raise
            credentials = replace(credentials, password_error=error)
        try:
            ca = await secrets.trust("server", former) if former.server_secret else None
            pair = await secrets.pair("client", former) if former.client_secret else None
        except SpecError as error:
            return replace(credentials, former_fault=f"{_TLS}: {_still_needed(error)}")
        return replace(credentials, former=cls(client=pair, server_trust=ca).access)


def passwords_in(login_secret: Json | None) -> tuple[str, ...]:
    lines = data_of(login_secret or {}).get(PASSWORDS, b"").decode(errors="replace").split("\n")
    return tuple(filter(None, lines))[:MOST_PASSWORDS]


async def _remembered(kube: Kube, cluster: Cluster) -> tuple[str, ...]:
    with suppress(ObjectRefused):  # a user of the plugin may be allowed to read only the Secrets in the spec
        return passwords_in(await kube.get("Secret", cluster.namespace, cluster.login_name))
    return ()


def _still_needed(error: SpecError) -> str:
    return f"members need a Secret that the spec no longer names until they have restarted, so put it back ({error})"


@dataclass(frozen=True)
class _Secrets:
    kube: Kube
    cluster: Cluster
    known: dict[str, dict[str, bytes]] = field(default_factory=dict)

    async def read(self, name: str, path: str) -> dict[str, bytes]:
        """Each Secret is read once, or a renewal could come between its parts."""
        if name not in self.known:
            try:
                self.known[name] = await self.kube.secret(self.cluster.namespace, name, path)
            except SpecError:
                if name in self.cluster.issued.secrets_in(self.cluster.tls):
                    raise NotIssued(_TLS, f"the Secret {name} has not been issued yet") from None
                raise
        return self.known[name]

    async def side(self, name: str, tls: Tls) -> tuple[KeyPair | None, CABundle | None]:
        return (await self.pair(name, tls), await self.trust(name, tls)) if tls.side(name)[0] else (None, None)

    async def pair(self, name: str, tls: Tls) -> KeyPair:
        path, secret = f"{_TLS}.{name}Secret", tls.side(name)[0]
        data = await self.read(secret, path)
        if missing := [key for key in ("tls.crt", "tls.key") if not data.get(key)]:
            raise SpecError(path, f"Secret {secret!r} has no {missing[0]}")
        return KeyPair(path, data["tls.crt"], data["tls.key"])

    async def trust(self, name: str, tls: Tls) -> CABundle:
        path, (own, trusted) = f"{_TLS}.{name}TrustedCASecret", tls.side(name)
        data = await self.read(trusted or own, path)
        for key in (keys := ("ca.crt", "tls.crt") if trusted else ("ca.crt",)):
            if data.get(key, b"").strip():
                return CABundle(path, trusted or own, key, data[key])
        raise SpecError(path, f"Secret {trusted or own!r} has no {' or '.join(keys)}")


async def read_password(kube: Kube, cluster: Cluster, secret: str, path: str) -> str:
    """`path` is the field of the spec that names the Secret."""
    if not (value := (await kube.secret(cluster.namespace, secret, path)).get("password", b"")).strip():
        raise SpecError(path, f"Secret {secret!r} has no password")
    try:
        text = value.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SpecError(path, "the password is not UTF-8 text") from None
    end = len(text.rstrip())
    password = text[:end] + re.split(r"[\r\n]", text[end:], maxsplit=1)[0]  # spaces count, up to the line's end
    if not 0 < len(password.encode()) <= 72:
        raise SpecError(path, "etcd takes a password of 1 to 72 bytes")
    return password
