"""Certificates, in Secrets as cert-manager writes them."""

from dataclasses import dataclass
from datetime import timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, padding
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from common.etcd.endpoint import Access
from common.system import CLOCK

SERVER, CLIENT = ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH
_EDWARDS = (ed25519.Ed25519PrivateKey, ed448.Ed448PrivateKey)


@dataclass(frozen=True)
class Pair:
    certificate: x509.Certificate
    private_key: ec.EllipticCurvePrivateKey

    @property
    def crt(self):
        return self.certificate.public_bytes(Encoding.PEM).decode()

    @property
    def key(self):
        format = PrivateFormat.PKCS8 if isinstance(self.private_key, _EDWARDS) else PrivateFormat.TraditionalOpenSSL
        return self.private_key.private_bytes(Encoding.PEM, format, NoEncryption()).decode()

    def issue(self, common_name, names=(), usages=(SERVER, CLIENT), **options):
        extensions = [x509.ExtendedKeyUsage(usages)] if usages else []
        extensions += [x509.SubjectAlternativeName(map(x509.DNSName, names))] if names else []
        return _make(common_name, self, extensions, **options)

    def secret(self, *trusted):
        return {"tls.crt": self.crt, "tls.key": self.key} | ({"ca.crt": bundle(*trusted)} if trusted else {})

    def access(self, *trusted):
        return Access(bundle(*trusted).encode(), self.crt.encode(), self.key.encode())


def authority(name, issuer=None, path_length=None, ca=True, **options):
    """With `ca=None` it has no basic constraints."""
    return _make(name, issuer, [] if ca is None else [x509.BasicConstraints(ca, path_length)], **options)


def key_usage(*bits):
    known = ["digital_signature", "content_commitment", "key_encipherment", "data_encipherment", "key_agreement"]
    known += ["key_cert_sign", "crl_sign", "encipher_only", "decipher_only"]
    return x509.KeyUsage(*(bit in bits for bit in known))


def bundle(*pairs):
    return "".join(pair.crt for pair in pairs)


def _make(common_name, issuer, extensions, days=(-1, 90), key=None, extra=(), critical=(), hash=None, rsa_padding=None):
    key = key or ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
    builder = x509.CertificateBuilder(
        issuer.certificate.subject if issuer else name,
        name,
        key.public_key(),
        x509.random_serial_number(),
        *(CLOCK.now().replace(tzinfo=None) + timedelta(days=offset) for offset in days),
    )
    for extension in (*extensions, *extra, *critical):
        builder = builder.add_extension(extension, critical=extension in critical)
    signer = issuer.private_key if issuer else key
    hash = None if isinstance(signer, _EDWARDS) else hash or hashes.SHA256()
    return Pair(builder.sign(signer, hash, rsa_padding=rsa_padding), key)


def signed_with_sha1(pair, issuer):
    """`cryptography` no longer makes these. The issuer has an RSA key."""
    old, new = bytes.fromhex("2a864886f70d01010b"), bytes.fromhex("2a864886f70d010105")
    signed = pair.certificate.tbs_certificate_bytes.replace(old, new)
    signature = issuer.private_key.sign(signed, padding.PKCS1v15(), hashes.SHA1())
    der = pair.certificate.public_bytes(Encoding.DER).replace(old, new).replace(pair.certificate.signature, signature)
    return Pair(x509.load_der_x509_certificate(der), pair.private_key)


def as_version_1(pair, issuer):
    """As `openssl x509 -req` long made them. The pair has no extensions, and the issuer has an EC key."""
    version = bytes.fromhex("a003020102")
    signed = _der(0x30, pair.certificate.tbs_certificate_bytes.partition(version)[2])
    signature = issuer.private_key.sign(signed, ec.ECDSA(hashes.SHA256()))
    ecdsa_with_sha256 = bytes.fromhex("300a06082a8648ce3d040302")
    der = _der(0x30, signed + ecdsa_with_sha256 + _der(0x03, b"\0" + signature))
    return Pair(x509.load_der_x509_certificate(der), pair.private_key)


def _der(tag, content):
    size = len(content)
    if size < 128:
        return bytes([tag, size]) + content
    length = size.to_bytes(1 if size < 256 else 2)
    return bytes([tag, 0x80 + len(length)]) + length + content
