"""The paths from a certificate up to a trusted CA.

`cryptography.x509.verification` cannot find them. It refuses much that etcd accepts, and has no setting for that:
certificates of version 1, CAs with a key of Ed25519, P-224 or RSA 1024, and name constraints such as `.cluster.local`.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from cryptography.x509 import Certificate

from common.errors import SpecError
from common.kube.credentials import CABundle, KeyPair
from controllers.cluster.security.certificates import pem, rules
from controllers.cluster.security.certificates.rules import UNREADABLE, Side

_SIGNATURES = 100  # Go gives up there as well


class Chain:
    """Raises SpecError, or for a malformed certificate one of UNREADABLE. It never looks at the clock."""

    def __init__(self, side: Side, pair: KeyPair, trust: CABundle, presented: list[Certificate]) -> None:
        self._side = side
        self._pair = pair
        self._trust = trust
        self._leaf = presented[0]
        self._checks = 0
        self._obstacles: list[SpecError] = []
        _check_leaf(side, pair, self._leaf)
        authorities = pem.certificates(trust.path, trust.bundle)
        _check_etcd_can_parse(pair.path, [self._leaf] if side == "server" else presented)
        if side != "server":
            pem.check_only_certificates(trust)
            _check_etcd_can_parse(trust.path, authorities)
        self._trusted = _by_subject(authorities)
        self._intermediates = _by_subject(presented[1:])

    def paths(self) -> list[list[Certificate]]:
        """Each has the certificate, its intermediates and a trusted CA. There is at least one."""
        leaf = self._leaf
        paths = list(self._extend([leaf]))
        if leaf in self._trusted[leaf.subject.public_bytes()]:
            paths.insert(0, [leaf, leaf])
        if paths:
            return paths
        if self._obstacles:
            raise self._obstacles[0]
        issuer = leaf.issuer.rfc4514_string()[:200]
        raise SpecError(self._pair.path, f"its issuer {issuer} is not trusted by {self._trust.path}")

    def above(self, ca: Certificate) -> list[Certificate]:
        """The trusted CAs that have issued a trusted CA. BoringSSL goes on to them, and Go does not."""
        if self._side != "server" or ca.subject == ca.issuer:
            return []
        issuers = self._trusted[ca.issuer.public_bytes()]
        usable = (issuer for issuer in issuers if self._may_check() and not rules.issuer_key(self._side, issuer))
        return [issuer for issuer in usable if rules.signature(self._side, ca, issuer) == ""]

    def _extend(self, path: list[Certificate]) -> Iterator[list[Certificate]]:
        name = path[-1].issuer.public_bytes()
        for ca in self._trusted[name]:
            if self._links(path, ca, trusted=True):
                yield [*path, ca]
        for intermediate in self._intermediates[name]:
            if self._links(path, intermediate, trusted=False):
                yield from self._extend([*path, intermediate])

    def _links(self, path: list[Certificate], issuer: Certificate, trusted: bool) -> bool:
        if not self._may_check() or issuer in path:
            return False
        cause = rules.issuer_key(self._side, issuer)
        if not cause:
            flaw = rules.signature(self._side, path[-1], issuer)
            if flaw:
                self._obstacles.append(SpecError(self._pair.path, f"the certificate {_name(path[-1])} {flaw}"))
            if flaw != "":
                return False
            cause = rules.may_issue(self._side, issuer, path, trusted)
        if cause and trusted:
            self._obstacles.append(SpecError(self._trust.path, f"the CA {_name(issuer)} {cause}"))
        elif cause:
            self._obstacles.append(SpecError(self._pair.path, f"the intermediate CA {_name(issuer)} {cause}"))
        return not cause

    def _may_check(self) -> bool:
        self._checks += 1
        if self._checks == _SIGNATURES + 1:
            cause = f"finding its CA takes more than {_SIGNATURES} signatures; take out CAs that it does not need"
            self._obstacles.append(SpecError(self._pair.path, cause))
        return self._checks <= _SIGNATURES


def _check_leaf(side: Side, pair: KeyPair, leaf: Certificate) -> None:
    if cause := rules.leaf_key(side, leaf) or rules.extensions(side, leaf):
        raise SpecError(pair.path, f"the certificate {cause}")
    pem.private_key(side, pair, leaf)
    _ = leaf.issuer, leaf.subject, leaf.extensions  # each raises if it is malformed


def _check_etcd_can_parse(field: str, certificates: list[Certificate]) -> None:
    for certificate in certificates:
        if cause := rules.etcd_can_parse(certificate):
            raise SpecError(field, f"the certificate {_name(certificate)} {cause}")


def _by_subject(certificates: list[Certificate]) -> defaultdict[bytes, list[Certificate]]:
    found = defaultdict(list)
    for certificate in dict.fromkeys(certificates):
        with suppress(*UNREADABLE):
            found[certificate.subject.public_bytes()].append(certificate)
    return found


def _name(certificate: Certificate) -> str:
    return certificate.subject.rfc4514_string()[:200]
