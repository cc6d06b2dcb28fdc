"""What each TLS library needs of a certificate. Each rule returns the cause, or "" if the certificate will do.

etcd verifies peer and client certificates, with Go's library. The operator verifies the server certificate and
presents the client certificate, with gRPC's BoringSSL. A rule holds only on the sides where a handshake would fail.
"""

from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address
from typing import Any, Literal

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, ExtensionOID, PublicKeyAlgorithmOID, SignatureAlgorithmOID

Side = Literal["peer", "server", "client"]

UNREADABLE = (
    ValueError,
    TypeError,
    KeyError,
    UnsupportedAlgorithm,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
)
"""`cryptography` parses each part of a certificate only when it is asked for."""
EXPLICIT_CURVE = bytes.fromhex("06072a8648ce3d0101")  # the OID of a prime field, which a named curve does not spell out

_CURVES = {"secp224r1": "P-224", "secp256r1": "P-256", "secp384r1": "P-384", "secp521r1": "P-521"}
_OTHER_KEYS = {
    PublicKeyAlgorithmOID.ED25519: "Ed25519",
    PublicKeyAlgorithmOID.ED448: "Ed448",
    PublicKeyAlgorithmOID.DSA: "DSA",
    PublicKeyAlgorithmOID.RSASSA_PSS: "RSA-PSS",
}
_SERVER = ("server auth", ExtendedKeyUsageOID.SERVER_AUTH)
_CLIENT = ("client auth", ExtendedKeyUsageOID.CLIENT_AUTH)
_USAGES = {"peer": (_SERVER, _CLIENT), "server": (_SERVER,), "client": (_CLIENT,)}
_COMPARISONS = 10_000  # of names with one CA's constraints; more are left to the handshake


def extension(certificate: x509.Certificate, kind: type[x509.ExtensionType]) -> Any:
    """None also if it cannot be read: both libraries are more lenient than ours."""
    with suppress(x509.ExtensionNotFound, *UNREADABLE):
        return certificate.extensions.get_extension_for_class(kind).value
    return None


def etcd_can_parse(certificate: x509.Certificate) -> str:
    """This holds for every certificate in a file, needed or not."""
    if certificate.serial_number < 0:
        return "has a negative serial number"
    kind = _key_type(certificate)
    if certificate.public_key_algorithm_oid == PublicKeyAlgorithmOID.EC_PUBLIC_KEY and kind not in _CURVES.values():
        return f"has a key of type {kind}, which etcd cannot read"
    return ""


def leaf_key(side: Side, leaf: x509.Certificate) -> str:
    curves = ("P-256", "P-384", "P-521", "Ed25519") if side == "peer" else ("P-256", "P-384")
    kind = _key_type(leaf)
    if kind not in curves and not _is_rsa(leaf, 1024, 8192):
        who = "etcd" if side == "peer" else "the operator's gRPC client"
        return f"has a key of type {kind}, which {who} cannot use; use {', '.join(curves)} or RSA of 2048 to 8192 bits"
    usage = extension(leaf, x509.KeyUsage)
    must_sign = side == "server" or (side == "client" and kind in curves)
    if must_sign and usage and not usage.digital_signature:
        return "lacks the usage 'digital signature'"
    return ""


def issuer_key(side: Side, issuer: x509.Certificate) -> str:
    """It also bounds the time that checking a signature takes."""
    kind = _key_type(issuer)
    usable = kind in (*_CURVES.values(), "Ed25519") or _is_rsa(issuer, 512 if side == "server" else 1024, 16384)
    return "" if usable else f"has a key of type {kind}; use P-256, P-384, P-521, Ed25519 or RSA of 2048 bits or more"


def signature(side: Side, certificate: x509.Certificate, issuer: x509.Certificate) -> str | None:
    """None if that issuer has not signed it."""
    hash = certificate.signature_hash_algorithm
    accepted = ("sha224", "sha256", "sha384", "sha512") if side == "server" else ("sha256", "sha384", "sha512")
    if hash and hash.name not in accepted:
        return f"is signed with {hash.name.upper()}; use SHA256, SHA384 or SHA512"
    try:
        certificate.verify_directly_issued_by(issuer)
    except (InvalidSignature, *UNREADABLE):
        return None
    key = issuer.public_key()
    is_pss = certificate.signature_algorithm_oid == SignatureAlgorithmOID.RSASSA_PSS
    if hash and is_pss and isinstance(key, rsa.RSAPublicKey):
        try:
            usual = padding.PSS(padding.MGF1(hash), hash.digest_size)
            key.verify(certificate.signature, certificate.tbs_certificate_bytes, usual, hash)
        except InvalidSignature:
            return "has an RSA-PSS signature whose salt is not as long as its hash"
    return _finds_issuer(certificate, issuer) if side == "server" else ""


def extensions(side: Side, certificate: x509.Certificate) -> str:
    allowed = extension(certificate, x509.ExtendedKeyUsage)
    if allowed is not None and (side == "server" or ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE not in allowed):
        for name, usage in _USAGES[side]:
            if usage not in allowed:
                return f"lacks the usage {name!r}"
    with suppress(*UNREADABLE):
        for item in certificate.extensions:
            unknown = isinstance(item.value, x509.UnrecognizedExtension) and item.oid != ExtensionOID.POLICY_MAPPINGS
            if item.critical and unknown:
                return f"has the unknown critical extension {item.oid.dotted_string}"
    return ""


def may_issue(side: Side, issuer: x509.Certificate, below: Sequence[x509.Certificate], trusted: bool) -> str:
    """`below` goes from the leaf up to the certificate that it has signed."""
    usage = extension(issuer, x509.KeyUsage)
    if usage and not usage.key_cert_sign:
        return "lacks the usage 'cert sign'"
    if name := _forbidden_name(issuer, below[0]):
        return f"has name constraints that forbid {name}"
    if trusted and (side == "server" or issuer.version == x509.Version.v1):
        return ""
    with suppress(*UNREADABLE):
        basic = next((item.value for item in issuer.extensions if item.oid == ExtensionOID.BASIC_CONSTRAINTS), None)
        if not (isinstance(basic, x509.BasicConstraints) and basic.ca):
            return "lacks the basic constraint CA:TRUE"
        intermediates = [link for link in below[1:] if link.subject != link.issuer]
        if basic.path_length is not None and len(intermediates) > basic.path_length:
            return f"has a path length of {basic.path_length}, too short for the intermediate CAs below it"
    return extensions(side, issuer)


def _key_type(certificate: x509.Certificate) -> str:
    algorithm = certificate.public_key_algorithm_oid
    if algorithm not in (PublicKeyAlgorithmOID.EC_PUBLIC_KEY, PublicKeyAlgorithmOID.RSAES_PKCS1_v1_5):
        return _OTHER_KEYS.get(algorithm, algorithm.dotted_string)
    if EXPLICIT_CURVE in certificate.tbs_certificate_bytes:
        return "EC with explicit parameters"
    with suppress(*UNREADABLE):
        key = certificate.public_key()
        if isinstance(key, ec.EllipticCurvePublicKey):
            return _CURVES.get(key.curve.name, key.curve.name)
        if isinstance(key, rsa.RSAPublicKey):
            return f"RSA of {key.key_size} bits" if key.public_numbers().e < 2**31 else "RSA with too large an exponent"
    return "unknown"


def _is_rsa(certificate: x509.Certificate, least: int, most: int) -> bool:
    words = _key_type(certificate).split()
    return words[:2] == ["RSA", "of"] and least <= int(words[2]) <= most


def _finds_issuer(certificate: x509.Certificate, issuer: x509.Certificate) -> str:
    """BoringSSL looks for the issuer by name and key identifier, and tries no signature for that."""
    wanted = getattr(extension(certificate, x509.AuthorityKeyIdentifier), "key_identifier", None)

    def may_be(candidate: x509.Certificate) -> bool:
        own = extension(candidate, x509.SubjectKeyIdentifier)
        return not (wanted and own) or own.digest == wanted

    if not may_be(issuer):
        return "names another key identifier than its CA has"
    usage = extension(certificate, x509.KeyUsage)
    if certificate.subject == certificate.issuer and may_be(certificate) and (not usage or usage.key_cert_sign):
        return "has the same subject as its CA, and so is taken for self-signed"
    return ""


def _forbidden_name(issuer: x509.Certificate, leaf: x509.Certificate) -> str:
    limits = extension(issuer, x509.NameConstraints)
    names = extension(leaf, x509.SubjectAlternativeName)
    if not (limits and names):
        return ""
    permitted = limits.permitted_subtrees or []
    excluded = limits.excluded_subtrees or []
    if len(names) * (len(permitted) + len(excluded)) > _COMPARISONS:
        return ""
    for kind in (x509.DNSName, x509.IPAddress):
        allowed = [tree.value for tree in permitted if isinstance(tree, kind)]
        barred = [tree.value for tree in excluded if isinstance(tree, kind)]
        for name in names.get_values_for_type(kind):
            is_allowed = not allowed or any(_within(name, tree) for tree in allowed)
            if not is_allowed or any(_within(name, tree) for tree in barred):
                return str(name)[:253]
    return ""


def _within(name: Any, tree: Any) -> bool:
    """The tree is a network or a domain. A domain with a leading dot stands for its subdomains alone."""
    if not isinstance(tree, str):
        return isinstance(name, IPv4Address | IPv6Address) and name in tree
    if not tree or tree.startswith("."):
        return bool(name.lower().endswith(tree.lower()))
    return f".{name}".lower().endswith(f".{tree}".lower())
