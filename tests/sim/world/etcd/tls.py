"""What a TLS handshake checks: a chain to a trusted CA, the dates, the usage and the name."""

from functools import lru_cache

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

SERVER = ExtendedKeyUsageOID.SERVER_AUTH
CLIENT = ExtendedKeyUsageOID.CLIENT_AUTH


def accepts(trusted, presented, usage, now, host=""):
    """Both are PEM."""
    return any(start <= now <= end for start, end in _valid_spans(trusted, presented, usage, host))


@lru_cache(maxsize=256)
def common_name(presented):
    names = _certificates(presented)[0].subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    return names[0].value if names else ""


def der(presented):
    return _certificates(presented)[0].public_bytes(Encoding.DER)


@lru_cache(maxsize=1024)
def _valid_spans(trusted, presented, usage, host):
    if not (trusted and presented):
        return []
    leaf, *intermediates = _certificates(presented)
    usages = _extension(leaf, x509.ExtendedKeyUsage)
    names = [name.value for name in _extension(leaf, x509.SubjectAlternativeName) or ()]
    has_name = not host or host in names or f"*.{host.partition('.')[2]}" in names
    if not has_name or (usages and usage not in usages):
        return []
    starts = [[leaf], *([leaf, link] for link in intermediates if _has_signed(link, leaf))]
    paths = [[*path, ca] for path in starts for ca in _certificates(trusted) if _has_signed(ca, path[-1])]
    return [(max(c.not_valid_before_utc for c in path), min(c.not_valid_after_utc for c in path)) for path in paths]


@lru_cache(maxsize=256)
def _certificates(pem):
    return x509.load_pem_x509_certificates(pem)


def _extension(certificate, kind):
    return next((item.value for item in certificate.extensions if isinstance(item.value, kind)), None)


@lru_cache(maxsize=256)
def _has_signed(issuer, certificate):
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, InvalidSignature):
        return False
    return True
