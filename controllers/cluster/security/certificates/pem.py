"""The certificates and the key in a Secret's files. All but `readable` raise SpecError."""

import base64
import re
from contextlib import suppress

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from common.errors import SpecError
from common.kube.credentials import CABundle, KeyPair
from controllers.cluster.security.certificates.rules import EXPLICIT_CURVE, UNREADABLE, Side

# The OIDs of RSA, EC and Ed25519. Merely loading a large key of another type can take minutes.
_PKCS8_TYPES = tuple(map(bytes.fromhex, ("06092a864886f70d010101", "06072a8648ce3d0201", "06032b6570")))
_PKCS8_HEADER = 20  # bytes up to the end of that OID, at most


def certificates(field: str, pem: bytes) -> list[x509.Certificate]:
    _check_layout(field, pem)
    try:
        return x509.load_pem_x509_certificates(pem)
    except UNREADABLE:
        raise SpecError(field, "the Secret holds no PEM certificate") from None


def readable(pem: bytes) -> list[x509.Certificate]:
    """None of them if any is damaged."""
    with suppress(SpecError):
        return certificates("", pem)
    return []


def check_only_certificates(trust: CABundle) -> None:
    """etcd parses every block in its file of CAs as a certificate, and exits if one is not."""
    for label, body in _blocks(trust.bundle):
        try:
            x509.load_der_x509_certificate(base64.b64decode(body))
        except UNREADABLE:
            cause = f"etcd accepts only certificates here; take out the block BEGIN {label}"
            raise SpecError(trust.path, cause) from None


def private_key(side: Side, pair: KeyPair, leaf: x509.Certificate) -> PrivateKeyTypes:
    _check_layout(pair.path, pair.key)
    keys = (block for block in _blocks(pair.key) if block[0].endswith("PRIVATE KEY"))
    label, body = next(keys, ("", b""))
    try:
        der = base64.b64decode(body)
        is_usual_pkcs8 = label == "PRIVATE KEY" and any(oid in der[:_PKCS8_HEADER] for oid in _PKCS8_TYPES)
        if not is_usual_pkcs8 and label not in ("RSA PRIVATE KEY", "EC PRIVATE KEY"):
            raise ValueError
        block = f"-----BEGIN {label}-----\n{base64.encodebytes(der).decode()}-----END {label}-----\n"
        key = load_pem_private_key(block.encode(), None, unsafe_skip_rsa_key_validation=True)
    except UNREADABLE:
        raise SpecError(pair.path, "tls.key is not an unencrypted PEM key") from None
    if key.public_key() != leaf.public_key():
        raise SpecError(pair.path, "tls.key does not belong to tls.crt")
    if side != "client" and EXPLICIT_CURVE in der:
        raise SpecError(pair.path, "tls.key has explicit EC parameters, but etcd needs a named curve")
    if side != "client" and b"-----BEGIN CERTIFICATE-----" not in pair.certificate:
        raise SpecError(pair.path, "etcd needs tls.crt to start with -----BEGIN CERTIFICATE-----")
    return key


def _blocks(pem: bytes) -> list[tuple[str, bytes]]:
    return [(label.decode(), body) for label, body in re.findall(rb"-----BEGIN ([A-Z0-9 ]{1,64})-----([^-]*)", pem)]


def _check_layout(field: str, pem: bytes) -> None:
    """etcd skips such a block without a word, where our own parser would take it."""
    if re.search(rb"[^\n]-----BEGIN |-----\r[^\n]", pem):
        raise SpecError(field, "-----BEGIN needs its own line: look for a byte order mark, an indent or a lost newline")
