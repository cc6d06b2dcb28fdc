"""A certificate authority: how one is made and read, and how it signs."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from common.errors import SpecError
from common.kube.credentials import KeyPair
from common.ports import Randomness
from controllers.cluster.security.certificates import pem, rules
from controllers.cluster.security.certificates.leaves import Leaf
from controllers.cluster.security.certificates.memo import memo
from controllers.cluster.security.certificates.summary import ca_id

LIFETIME = timedelta(days=365)
RENEW_BEFORE = LIFETIME * 2 / 3
LARGEST_BUNDLE = 16 * 2**10
_CA_LIFETIME = timedelta(days=36_500)
"""etcd reads its CAs only at the start, so one that had to be renewed would restart the members."""
_DER = serialization.Encoding.DER
_CLOCK_SKEW = timedelta(hours=1)
CROSS_SIGNED = "cross-signed.crt"
_ORGANIZATION = x509.NameAttribute(NameOID.ORGANIZATION_NAME, "etcd-operator")

Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey | ed25519.Ed25519PrivateKey


@dataclass(frozen=True)
class Authority:
    certificate: x509.Certificate
    key: Key = field(repr=False)
    parents: tuple[x509.Certificate, ...] = ()
    """The CAs above it. Clients get them too. Members do not, or they would let in all that those have signed."""
    cross_signed: x509.Certificate | None = None
    """The same CA as its predecessor has signed it, for clients that read their CAs only when they start."""

    @property
    def id(self) -> str:
        return ca_id(self.certificate)

    @property
    def data(self) -> dict[str, bytes]:
        data = {"tls.crt": as_pem(self.certificate), "tls.key": _key_as_pem(self.key)}
        return data | ({CROSS_SIGNED: as_pem(self.cross_signed)} if self.cross_signed else {})

    def has_signed(self, certificate: x509.Certificate) -> bool:
        return _is_signed_by(certificate.public_bytes(_DER), self.certificate.public_bytes(_DER))


@memo
def _is_signed_by(certificate: bytes, issuer: bytes) -> bool:
    return rules.signature("client", *map(x509.load_der_x509_certificate, (certificate, issuer))) == ""


def as_pem(*certificates: x509.Certificate) -> bytes:
    return b"".join(certificate.public_bytes(serialization.Encoding.PEM) for certificate in certificates)


def read_authority(path: str, data: dict[str, bytes], now: datetime) -> Authority:
    """Raises SpecError. `path` names the Secret in messages."""
    if missing := [key for key in ("tls.crt", "tls.key") if not data.get(key)]:
        raise SpecError(path, f"it has no {missing[0]}, or one that is too large")
    certificate, *parents = pem.certificates(path, _tidied(data["tls.crt"]))
    try:
        if cause := rules.issuer_key("peer", certificate) or rules.may_issue("peer", certificate, [certificate], False):
            raise SpecError(path, f"the CA {cause}")
        key = pem.private_key("peer", KeyPair(path, _tidied(data["tls.crt"]), _tidied(data["tls.key"])), certificate)
    except rules.UNREADABLE as error:
        raise SpecError(path, f"the CA cannot be read: {str(error)[:200]}") from None
    if not certificate.not_valid_before_utc <= now < certificate.not_valid_after_utc:
        raise SpecError(path, "the CA has expired, or is not valid yet")
    assert isinstance(key, Key)
    parents += pem.readable(_tidied(data.get("ca.crt", b"")))
    is_root = certificate.subject == certificate.issuer
    crossed = (found for found in pem.readable(data.get(CROSS_SIGNED, b"")) if ca_id(found) == ca_id(certificate))
    authority = Authority(certificate, key, () if is_root else tuple(dict.fromkeys(parents)), next(crossed, None))
    if len(as_pem(certificate, *authority.parents)) > LARGEST_BUNDLE // 2:
        raise SpecError(path, f"the CA and those above it take more than {LARGEST_BUNDLE // 2048} KiB")
    return authority


def _tidied(text: bytes) -> bytes:
    """Only the operator reads this Secret, so it can take a file as an editor has saved it."""
    return b"".join(line.strip() + b"\n" for line in text.removeprefix(b"\xef\xbb\xbf").splitlines())


def new_authority(name: str, now: datetime, randomness: Randomness, predecessor: Authority | None) -> Authority:
    key = _new_key(randomness)
    common_name = x509.NameAttribute(NameOID.COMMON_NAME, f"{name[:50]} {randomness.token(4)}")
    subject = x509.Name([_ORGANIZATION, common_name])
    builder = (
        _builder(subject, key, now, now + _CA_LIFETIME)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(_key_usage(signs_certificates=True), critical=True)
    )
    identifier = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    certificate = _signed(builder, subject, identifier, key, randomness)
    cross_signed = _signed_by(builder, predecessor, randomness) if predecessor else None
    return Authority(certificate, key, cross_signed=cross_signed)


def issue(authority: Authority, leaf: Leaf, now: datetime, randomness: Randomness) -> dict[str, bytes]:
    """Returns tls.crt and tls.key."""
    key = _new_key(randomness)
    named = [x509.NameAttribute(NameOID.COMMON_NAME, leaf.common_name)] if leaf.common_name else []
    usages = [ExtendedKeyUsageOID.SERVER_AUTH] * leaf.is_for_members + [ExtendedKeyUsageOID.CLIENT_AUTH]
    end = min(now + LIFETIME, authority.certificate.not_valid_after_utc)
    builder = (
        _builder(x509.Name([_ORGANIZATION, *named]), key, now, end)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(_key_usage(signs_certificates=False), critical=True)
        .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
    )
    names = [*map(x509.DNSName, leaf.dns_names), *(x509.IPAddress(ip_address(text)) for text in leaf.addresses)]
    if names:
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
    chain = [_signed_by(builder, authority, randomness)]
    if leaf.kind == "server" and authority.cross_signed:
        chain.append(authority.cross_signed)
    elif leaf.kind == "server" and authority.parents:
        chain.append(authority.certificate)
    return {"tls.crt": as_pem(*chain), "tls.key": _key_as_pem(key)}


def describes(certificate: x509.Certificate, leaf: Leaf) -> bool:
    common_names = [name.value for name in certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)]
    found = rules.extension(certificate, x509.SubjectAlternativeName) or ()
    names = {str(name.value) for name in found if isinstance(name, x509.DNSName | x509.IPAddress)}
    return common_names == [leaf.common_name] * bool(leaf.common_name) and names == {*leaf.dns_names, *leaf.addresses}


def _new_key(randomness: Randomness) -> ec.EllipticCurvePrivateKey:
    """From 64 more bits than the curve has, as in FIPS 186-5, A.2.1."""
    curve = ec.SECP256R1()
    return ec.derive_private_key(int(randomness.token(40), 16) % (curve.group_order - 1) + 1, curve)


def _key_as_pem(key: Key) -> bytes:
    pkcs8 = serialization.PrivateFormat.PKCS8
    return key.private_bytes(serialization.Encoding.PEM, pkcs8, serialization.NoEncryption())


def _builder(subject: x509.Name, key: Key, now: datetime, end: datetime) -> x509.CertificateBuilder:
    builder = x509.CertificateBuilder().subject_name(subject).public_key(key.public_key())
    builder = builder.not_valid_before(now - _CLOCK_SKEW).not_valid_after(end)
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _key_usage(signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )


def _signed_by(builder: x509.CertificateBuilder, authority: Authority, randomness: Randomness) -> x509.Certificate:
    identifier = rules.extension(authority.certificate, x509.SubjectKeyIdentifier)
    identifier = identifier or x509.SubjectKeyIdentifier.from_public_key(authority.key.public_key())
    return _signed(builder, authority.certificate.subject, identifier, authority.key, randomness)


def _signed(
    builder: x509.CertificateBuilder,
    issuer: x509.Name,
    identifier: x509.SubjectKeyIdentifier,
    key: Key,
    randomness: Randomness,
) -> x509.Certificate:
    builder = builder.issuer_name(issuer).serial_number(int(randomness.token(16), 16) + 1)
    builder = builder.add_extension(x509.AuthorityKeyIdentifier(identifier.digest, None, None), critical=False)
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return builder.sign(key, hashes.SHA256(), ecdsa_deterministic=True)
    return builder.sign(key, hashes.SHA256() if isinstance(key, rsa.RSAPrivateKey) else None)
