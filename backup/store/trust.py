"""The one way to load a store's CA, so that a restore trusts exactly what the backup did."""

import re
import ssl
import tempfile
from functools import cache, lru_cache
from pathlib import Path

import certifi

from backup.errors import BackupRefused

_BEGIN = r"-----BEGIN ((?:TRUSTED |X509 )?CERTIFICATE)-----"


def certificates(bundle: str) -> str:
    """Plain PEM, without the comments, keys and stray white space that bundles come with."""
    blocks = re.findall(rf"{_BEGIN}([A-Za-z0-9+/=\s]+)-----END \1-----", bundle)
    if len(blocks) < len(re.findall(_BEGIN, bundle)):
        raise BackupRefused("ca.crt in s3.caSecret has a certificate that is cut short or damaged")
    if not blocks:
        raise BackupRefused("ca.crt in s3.caSecret holds no certificate in PEM form (-----BEGIN CERTIFICATE-----)")
    lines = []
    for kind, body in blocks:
        lines += [f"-----BEGIN {kind}-----", *re.findall(".{1,64}", "".join(body.split())), f"-----END {kind}-----"]
    return "\n".join(lines) + "\n"


def trust(ca: str, writable: Path | None = None) -> ssl.SSLContext:
    """`ca` comes from `certificates`. Without one, the public CAs count."""
    return _private(ca, writable) if ca else _public()


def context_for(ca_file: str | None = None) -> ssl.SSLContext:
    """Python 3.13 is strict by default, and would refuse CAs that the operator and other programs accept."""
    context = ssl.create_default_context(cafile=ca_file)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


@cache
def _public() -> ssl.SSLContext:
    context = context_for()
    context.load_verify_locations(certifi.where())  # on some workstations Python finds none of the system's
    return context


@lru_cache(maxsize=1)
def _private(ca: str, writable: Path | None) -> ssl.SSLContext:
    """A restore uses one for thousands of segments. More would keep the bundles of tenants alive."""
    with tempfile.TemporaryDirectory(dir=writable) as directory:
        file = Path(directory, "ca.crt")  # OpenSSL reads a TRUSTED CERTIFICATE only from a file
        file.write_text(ca, errors="replace")
        try:
            return context_for(str(file))
        except ssl.SSLError:
            raise BackupRefused("ca.crt in s3.caSecret has a certificate that cannot be read") from None
