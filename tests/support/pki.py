"""Certificates, in Secrets as cert-manager writes them."""

from dataclasses import dataclass
from datetime import timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from common.etcd import Access
from common.units import now

SERVER, CLIENT = ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH


@dataclass(frozen=True)
class Pair:
    certificate: x509.Certificate
    private_key: ec.EllipticCurvePrivateKey

    @property
    def crt(self):
        return self.certificate.public_bytes(Encoding.PEM).decode()

    @property
    def key(self):
        return self.private_key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()).decode()

    def issue(self, common_name, names=(), usages=(SERVER, CLIENT), **options):
        extensions = [x509.ExtendedKeyUsage(usages)] if usages else []
        extensions += [x509.SubjectAlternativeName(map(x509.DNSName, names))] if names else []
        return _make(common_name, self, extensions, **options)

    def secret(self, *trusted):
        return {"tls.crt": self.crt, "tls.key": self.key} | ({"ca.crt": bundle(*trusted)} if trusted else {})

    def access(self, *trusted):
        return Access(bundle(*trusted).encode(), self.crt.encode(), self.key.encode())


def authority(name, issuer=None, **options):
    return _make(name, issuer, [x509.BasicConstraints(ca=True, path_length=None)], **options)


def bundle(*pairs):
    return "".join(pair.crt for pair in pairs)


def _make(common_name, issuer, extensions, days=(-1, 90), key=None):
    key = key or ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
    builder = x509.CertificateBuilder(
        issuer.certificate.subject if issuer else name,
        name,
        key.public_key(),
        x509.random_serial_number(),
        *(now().replace(tzinfo=None) + timedelta(days=offset) for offset in days),
    )
    for extension in extensions:
        builder = builder.add_extension(extension, critical=False)
    return Pair(builder.sign(issuer.private_key if issuer else key, hashes.SHA256()), key)
