"""The certificates and the key in a Secret's files. Each function raises SpecError."""

import base64
import re
from collections.abc import Iterator

from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from common.errors import SpecError
from common.kube.credentials import KeyPair
from controllers.cluster.security.certificates.rules import EXPLICIT_CURVE, UNREADABLE, Side

# The OIDs of RSA, EC and Ed25519. Merely loading a large key of another type can take minutes.
_PKCS8_TYPES = tuple(map(bytes.fromhex, ("06092a864886f70d010101", "06072a8648ce3d0201", "06032b6570")))


def certificates(path: str, pem: bytes) -> list[x509.Certificate]:
    _check_layout(path, pem)
    try:
        return x509.load_pem_x509_certificates(pem)
    except UNREADABLE:
        raise SpecError(path, "the Secret holds no PEM certificate") from None


def check_only_certificates(path: str, pem: bytes) -> None:
    """etcd parses every block in its file of CAs as a certificate, and exits if one is not."""
    for label, body in _blocks(pem):
        try:
            x509.load_der_x509_certificate(base64.b64decode(body))
        except UNREADABLE:
            raise SpecError(path, f"etcd accepts only certificates here; take out the block BEGIN {label}") from None


def check_key(side: Side, pair: KeyPair, leaf: x509.Certificate) -> None:
    _check_layout(pair.path, pair.key)
    label, body = next((block for block in _blocks(pair.key) if block[0].endswith("PRIVATE KEY")), ("", b""))
    try:
        der = base64.b64decode(body)
        if label not in ("RSA PRIVATE KEY", "EC PRIVATE KEY") and not _is_usual_pkcs8(label, der):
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


def _is_usual_pkcs8(label: str, der: bytes) -> bool:
    """The type follows the version and the header of its own sequence."""
    start = re.match(rb"(?s)0(?:[\0-\x7f]|\x81.|\x82..)\x02\x01.0(?:[\0-\x7f]|\x81.|\x82..)", der)
    return label == "PRIVATE KEY" and start is not None and der.startswith(_PKCS8_TYPES, start.end())


def _blocks(pem: bytes) -> Iterator[tuple[str, bytes]]:
    for found in re.finditer(rb"-----BEGIN ([A-Z0-9 ]{1,64})-----([^-]*)", pem):
        yield found[1].decode(), found[2]


def _check_layout(path: str, pem: bytes) -> None:
    """etcd skips such a block without a word, where our own parser would take it."""
    if re.search(rb"[^\n]-----BEGIN |-----\r[^\n]", pem):
        raise SpecError(path, "-----BEGIN needs its own line: look for a byte order mark, an indent or a lost newline")
