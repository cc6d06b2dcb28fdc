"""The one way to load a store's CA, so that a restore trusts exactly what the backup did."""

import re
import ssl
import tempfile
from pathlib import Path
from typing import IO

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


def ca_file(bundle: str, directory: Path | None = None) -> IO[str]:
    """A file that OpenSSL is known to load. It is deleted when it is closed."""
    pem = certificates(bundle)
    file = tempfile.NamedTemporaryFile("w", suffix=".crt", dir=directory)  # noqa: SIM115
    file.write(pem)
    file.flush()
    try:
        ssl.create_default_context(cafile=file.name)
    except ssl.SSLError:
        file.close()
        raise BackupRefused("ca.crt in s3.caSecret has a certificate that cannot be read") from None
    return file
