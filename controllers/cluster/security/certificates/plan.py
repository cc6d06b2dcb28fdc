"""What to write so that every Secret has a good certificate from the present CA. No I/O.

A rotation is stored nowhere. It is what follows when the CA's Secret has another CA than the certificates came from:
everyone trusts both, then the certificates are issued again, and then the earlier CA is dropped.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from cryptography.x509 import Certificate

from common.api.status import ISSUING
from common.units import timestamp
from controllers.cluster.security.certificates.authority import (
    LARGEST_BUNDLE,
    RENEW_BEFORE,
    Authority,
    as_pem,
    describes,
)
from controllers.cluster.security.certificates.leaves import Leaf

TO_RELOAD = timedelta(minutes=3)
"""How long a client gets between two steps. The kubelet takes up to 90 seconds to update a mounted Secret."""


@dataclass(frozen=True)
class Published:
    """What a Secret of ours holds."""

    certificate: Certificate | None
    """None unless it can be read, and has its key."""
    trusted: tuple[Certificate, ...]
    endpoints: str
    changed: datetime | None
    """When the last step of a rotation was written."""


@dataclass(frozen=True)
class Members:
    """Those whose etcd runs with TLS."""

    trusts: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """By name: the CAs that it has loaded, each as `peer:ID` or `client:ID`."""
    with_earlier_certificates: tuple[str, ...] = ()
    unready: tuple[str, ...] = ()

    def distrusting(self, authority: Authority, side: str) -> list[str]:
        checking = (name for name, ids in self.trusts.items() if any(id.startswith(side) for id in ids))
        return [name for name in checking if f"{side}:{authority.id}" not in self.trusts[name]]


@dataclass(frozen=True)
class ObservedState:
    now: datetime
    leaves: list[Leaf]
    authority: Authority
    published: Mapping[str, Published]
    members: Members = Members()
    in_use: frozenset[str] = frozenset()
    """The Secrets that the members are given."""
    is_paused: bool = False
    has_clients: bool = True
    """False while the cluster has no data, or hibernates."""


@dataclass(frozen=True)
class Publish:
    leaf: Leaf
    trusted: tuple[Certificate, ...]
    issues: bool
    """It gets a new certificate and key."""
    is_a_step: bool
    """It is part of a rotation."""


@dataclass(frozen=True)
class Wait:
    reason: str
    why: str
    until: datetime | None = None


def plan(observed: ObservedState) -> list[Publish] | Wait | None:
    rotation = _Rotation(observed)
    writes = [write for leaf in observed.leaves if (write := rotation.write_for(leaf))]
    return writes or rotation.wait()


def is_rotating(observed: ObservedState) -> bool:
    return _Rotation(observed).is_under_way


class _Rotation:
    def __init__(self, observed: ObservedState) -> None:
        self._observed = observed
        self._authority = observed.authority
        # A user's Secret has no say, because whoever may edit it must not change whom others trust.
        own = (leaf for leaf in observed.leaves if leaf.kind != "user")
        self._own = {leaf: observed.published[leaf.secret] for leaf in own if leaf.secret in observed.published}
        self._is_reissued = not any(map(self._is_from_another_ca, self._own.values()))
        self._is_widened = all(set(self._present(leaf)) <= set(found.trusted) for leaf, found in self._own.items())
        self._is_narrowed = all(set(self._present(leaf)) == set(found.trusted) for leaf, found in self._own.items())
        self.is_under_way = not (self._is_reissued and self._is_narrowed)

    def write_for(self, leaf: Leaf) -> Publish | None:
        found = self._observed.published.get(leaf.secret)
        issues = self._needs_certificate(leaf, found) and self._may_issue(leaf, found)
        if not (issues or (found and found.certificate)):
            return None
        trusted = self._trusted(leaf)
        has_other_cas = found and set(trusted) != set(found.trusted)
        if not (issues or has_other_cas or (found and found.endpoints != leaf.endpoints)):
            return None
        changes_ca = found and issues and self._is_from_another_ca(found)
        return Publish(leaf, trusted, issues, is_a_step=bool(has_other_cas or changes_ca))

    def wait(self) -> Wait | None:
        missing = [leaf for leaf in self._observed.leaves if leaf.secret not in self._observed.published]
        if needed := [leaf.secret for leaf in missing if leaf.kind != "user"]:
            why = f"{', '.join(needed)} cannot be issued, because the running members do not trust the CA."
            advice = "Put the earlier CA back. If it is lost, delete all member Pods at once, but never on emptyDir."
            return Wait("UntrustedCA", f"{why} {advice}")
        if not self.is_under_way:
            return Wait(ISSUING, f"{missing[0].secret} waits until the members trust the CA.") if missing else None
        if self._is_reissued:
            return self._before_dropping()
        return self._before_reissuing()

    def _before_reissuing(self) -> Wait | None:
        step = "Step 1 of 3: the Secrets trust the new CA beside the old one."
        distrusting = {name for leaf in self._own for name in self._distrusting(leaf)}
        if distrusting:
            why = f"{', '.join(sorted(distrusting))} must restart to load it; see Synchronized."
            return Wait("Trusting", f"{step} {why}")
        return self._for_clients("Trusting", step)

    def _before_dropping(self) -> Wait | None:
        step = "Step 2 of 3: the certificates come from the new CA."
        members = self._observed.members
        if late := members.with_earlier_certificates or members.unready:
            return Wait("Reissuing", f"{step} Waiting until {', '.join(late)} serve them.")
        return self._for_clients("Reissuing", f"{step} Every member serves them, so clients can drop the old CA.")

    def _for_clients(self, reason: str, step: str) -> Wait | None:
        if self._observed.is_paused:
            return Wait(reason, f"{step} The next step waits until spec.paused is unset.")
        until = max((found.changed + TO_RELOAD for found in self._own.values() if found.changed), default=None)
        if not (until and until > self._observed.now and self._observed.has_clients):
            return None
        return Wait(reason, f"{step} Clients have until {timestamp(until)} to reload their Secrets.", until)

    def _present(self, leaf: Leaf) -> tuple[Certificate, ...]:
        return (self._authority.certificate, *(() if leaf.is_for_members else self._authority.parents))

    def _trusted(self, leaf: Leaf) -> tuple[Certificate, ...]:
        if self._is_reissued and self._is_widened and not self._before_dropping():
            return self._present(leaf)
        alike = (found for other, found in self._own.items() if other.is_for_members == leaf.is_for_members)
        earlier = dict.fromkeys(ca for found in alike for ca in found.trusted if ca not in self._present(leaf))
        fits = len(as_pem(*earlier, *self._present(leaf))) <= LARGEST_BUNDLE
        return (*(earlier if fits else ()), *self._present(leaf))

    def _is_from_another_ca(self, found: Published) -> bool:
        return bool(found.certificate and not self._authority.has_signed(found.certificate))

    def _needs_certificate(self, leaf: Leaf, found: Published | None) -> bool:
        if not (found and found.certificate) or self._is_from_another_ca(found):
            return True
        end = found.certificate.not_valid_after_utc
        could_last_longer = end < self._authority.certificate.not_valid_after_utc
        is_due = could_last_longer and self._observed.now > end - RENEW_BEFORE
        return is_due or not describes(found.certificate, leaf)

    def _may_issue(self, leaf: Leaf, found: Published | None) -> bool:
        if self._distrusting(leaf):
            return False
        replaces_another_ca = found and self._is_from_another_ca(found) and not self._is_reissued
        return not replaces_another_ca or (self._is_widened and not self._before_reissuing())

    def _distrusting(self, leaf: Leaf) -> list[str]:
        """A certificate that no member is given yet can do no harm."""
        is_harmless = leaf.kind != "user" and leaf.secret not in self._observed.in_use
        side = "peer" if leaf.kind == "peer" else "client"
        return [] if is_harmless else self._observed.members.distrusting(self._authority, side)
