"""The paths from a certificate up to a trusted CA."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from cryptography.x509 import Certificate

from common.errors import SpecError
from common.kube.credentials import CABundle, KeyPair
from controllers.cluster.security.certificates import pem, rules
from controllers.cluster.security.certificates.rules import UNREADABLE, Side

_SIGNATURES = 100  # Go gives up there as well


class Chain:
    """Raises SpecError, or for a malformed certificate one of UNREADABLE. It never looks at the clock."""

    def __init__(self, side: Side, pair: KeyPair, trust: CABundle) -> None:
        self._side, self._pair, self._trust = side, pair, trust
        self.leaf, *self._sent = pem.certificates(pair.path, pair.certificate)
        self._trusted = self._intermediates = _by_subject([])
        self._checks = 0
        self._obstacles: list[SpecError] = []

    def paths(self) -> list[list[Certificate]]:
        """Each has the certificate, its intermediates and a trusted CA. There is at least one."""
        side, pair, trust, leaf = self._side, self._pair, self._trust, self.leaf
        if cause := rules.leaf_key(side, leaf) or rules.extensions(side, leaf):
            raise SpecError(pair.path, f"the certificate {cause}")
        pem.check_key(side, pair, leaf)
        issuer, _, _ = leaf.issuer, leaf.subject, leaf.extensions  # each raises if it is malformed
        authorities = pem.certificates(trust.path, trust.bundle)
        self._check_etcd_can_parse(pair.path, [leaf] if side == "server" else [leaf, *self._sent])
        if side != "server":
            pem.check_only_certificates(trust.path, trust.bundle)
            self._check_etcd_can_parse(trust.path, authorities)
        self._trusted, self._intermediates = _by_subject(authorities), _by_subject(self._sent)
        if found := [[leaf, leaf]] * (leaf in authorities) + list(self._extend([leaf])):
            return found
        untrusted = f"its issuer {issuer.rfc4514_string()[:200]} is not trusted by {trust.path}"
        raise next(iter(self._obstacles), SpecError(pair.path, untrusted))

    def above(self, ca: Certificate) -> list[Certificate]:
        """The trusted CAs that have issued a trusted CA. BoringSSL goes on to them, and Go does not."""
        issuers = self._trusted[ca.issuer.public_bytes()] if self._side == "server" and ca.subject != ca.issuer else []
        usable = (issuer for issuer in issuers if self._may_check() and not rules.issuer_key(self._side, issuer))
        return [issuer for issuer in usable if rules.signature(self._side, ca, issuer) == ""]

    def _extend(self, path: list[Certificate]) -> Iterator[list[Certificate]]:
        name = path[-1].issuer.public_bytes()
        for trusted, issuers in ((True, self._trusted[name]), (False, self._intermediates[name])):
            for issuer in issuers:
                if not self._may_check():
                    return
                if issuer not in path and self._links(path, issuer, trusted):
                    yield from [[*path, issuer]] if trusted else self._extend([*path, issuer])

    def _links(self, path: list[Certificate], issuer: Certificate, trusted: bool) -> bool:
        side, own = self._side, self._pair.path
        field, who = (self._trust.path, "the CA") if trusted else (own, "the intermediate CA")
        if cause := rules.issuer_key(side, issuer):
            obstacle = SpecError(field, f"{who} {_name(issuer)} {cause}")
        elif (signature := rules.signature(side, path[-1], issuer)) is None:
            return False
        elif signature:
            obstacle = SpecError(own, f"the certificate {_name(path[-1])} {signature}")
        elif cause := rules.may_issue(side, issuer, path, trusted):
            obstacle = SpecError(field, f"{who} {_name(issuer)} {cause}")
        else:
            return True
        self._obstacles.append(obstacle)
        return False

    def _may_check(self) -> bool:
        self._checks += 1
        if self._checks == _SIGNATURES + 1:
            cause = f"finding its CA takes more than {_SIGNATURES} signatures; take out CAs that it does not need"
            self._obstacles.append(SpecError(self._pair.path, cause))
        return self._checks <= _SIGNATURES

    def _check_etcd_can_parse(self, field: str, certificates: list[Certificate]) -> None:
        for certificate in certificates:
            if cause := rules.etcd_can_parse(certificate):
                raise SpecError(field, f"the certificate {_name(certificate)} {cause}")


def _by_subject(certificates: Iterable[Certificate]) -> defaultdict[bytes, list[Certificate]]:
    found = defaultdict(list)
    for certificate in dict.fromkeys(certificates):
        with suppress(*UNREADABLE):
            found[certificate.subject.public_bytes()].append(certificate)
    return found


def _name(certificate: Certificate) -> str:
    return certificate.subject.rfc4514_string()[:200]
