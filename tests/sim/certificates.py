"""Secrets for TLS whose bytes are the same in every run."""

from datetime import timedelta
from functools import cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.sim.user import User
from tests.sim.world.loop import START

TLS = {"peerSecret": "peer", "serverSecret": "server", "clientSecret": "client"}


@cache
def secrets():
    key = ec.derive_private_key(1234, ec.SECP256R1())
    headless = f"{User.name}-headless.{User.namespace}.svc"
    names = x509.SubjectAlternativeName(map(x509.DNSName, (f"*.{headless}", f"*.{headless}.cluster.local")))
    authority = _certificate(key, "authority", x509.BasicConstraints(ca=True, path_length=None))
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    subjects = {"peer": "peer", "server": "server", "client": "root"}
    return {
        secret: {"ca.crt": authority, "tls.crt": _certificate(key, subject, names), "tls.key": private}
        for secret, subject in subjects.items()
    }


def _certificate(key, subject, extension):
    issuer, name = (x509.Name.from_rfc4514_string(f"CN={text}") for text in ("authority", subject))
    start = START.replace(tzinfo=None) - timedelta(days=1)
    builder = x509.CertificateBuilder(issuer, name, key.public_key(), 1, start, start + timedelta(days=365))
    signed = builder.add_extension(extension, critical=False).sign(key, hashes.SHA256(), ecdsa_deterministic=True)
    return signed.public_bytes(Encoding.PEM).decode()


def authority(number):
    """A Secret for caSecret."""
    key = ec.derive_private_key(number, ec.SECP256R1())
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    return {"tls.crt": _certificate(key, "authority", x509.BasicConstraints(True, None)), "tls.key": private}
