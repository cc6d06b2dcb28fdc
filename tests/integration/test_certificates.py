"""A certificate has a fault exactly if a real etcd and the operator's client cannot shake hands with it."""

import ssl
from contextlib import closing
from http.client import HTTPSConnection
from ipaddress import ip_address, ip_network
from itertools import count

import grpc
import pytest
from aetcd import rpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, padding, rsa

from common.api.cluster import Cluster
from common.etcd.channels import sync_channel
from common.etcd.endpoint import Access, Endpoint
from common.kube.credentials import CABundle, Credentials, KeyPair
from common.system import CLOCK
from controllers.cluster.security.certificates.faults import certificate_faults, gateway_fault
from tests.support import pki
from tests.support.etcd import closed_member
from tests.support.waiting import eventually

HOST = "main-0.main-headless.default.svc"
NAMES = ["*.main-headless.default.svc", "*.main-headless.default.svc.cluster.local"]
RSA, NUMBERS = rsa.generate_private_key(65537, 2048), count()
UNKNOWN = x509.UnrecognizedExtension(x509.ObjectIdentifier("1.2.3.4"), b"\5\0")
ANY = x509.ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE


def ca(issuer=None, **options):
    return pki.authority(f"ca {next(NUMBERS)}", issuer, **options)


def leaf(root=None, *middles, names=NAMES, **options):
    root = root or ca()
    pair = (middles[0] if middles else root).issue("root", names, **options)
    return pair.secret(root) | {"tls.crt": pki.bundle(pair, *middles)}


def under_middle(root=None, **options):
    return leaf(root := root or ca(), ca(root, **options))


def curve(kind):
    return ec.generate_private_key(kind())


def constrained(permitted=None, excluded=None):
    return ca(critical=[x509.NameConstraints(permitted, excluded)])


def dns(*names):
    return [x509.DNSName(name) for name in names]


def pss(salt):
    return leaf(ca(key=RSA), rsa_padding=padding.PSS(padding.MGF1(hashes.SHA256()), salt))


def usages(*wanted):
    return [x509.ExtendedKeyUsage(wanted)]


def of_version_1(**options):
    root = ca(ca=None, **options)
    return pki.as_version_1(root, root)


def of_ed25519(**options):
    return ca(key=ed25519.Ed25519PrivateKey.generate(), **options)


def with_names(root, *more):
    return leaf(root, names=(), extra=[x509.SubjectAlternativeName([*dns(*NAMES), *more])])


ROOT, OF_RSA, ENDED = ca(), ca(key=RSA), ca(days=(-9, -1))
GOOD, UPPER, OUTLIVING = ROOT.issue("root", NAMES), ca(ROOT), ca(ENDED)
LOWER = ca(UPPER)
POLICY = x509.CertificatePolicies([x509.PolicyInformation(x509.ObjectIdentifier("1.2.3"), None)])
URI = x509.UniformResourceIdentifier
ALL, GO, GRPC = "peer server client", "peer client", "server client"

# The Secret, the sides on which it does not work, and the words that say why.
CASES = {
    "P-384": (leaf(key=curve(ec.SECP384R1)), "", ""),
    "RSA 1024": (leaf(key=rsa.generate_private_key(65537, 1024)), "", ""),
    "P-521": (leaf(key=curve(ec.SECP521R1)), GRPC, "P-521"),
    "Ed25519": (leaf(key=ed25519.Ed25519PrivateKey.generate()), GRPC, "Ed25519"),
    "P-224": (leaf(key=curve(ec.SECP224R1)), ALL, "P-224"),
    "secp256k1": (leaf(key=curve(ec.SECP256K1)), ALL, "secp256k1"),
    "Ed448": (leaf(key=ed448.Ed448PrivateKey.generate()), ALL, "Ed448"),
    "CAs of P-521 and Ed25519": (
        under_middle(ca(key=curve(ec.SECP521R1)), key=ed25519.Ed25519PrivateKey.generate()),
        "",
        "",
    ),
    "a CA of Ed448": (leaf(ca(key=ed448.Ed448PrivateKey.generate())), ALL, "Ed448"),
    "an intermediate of secp256k1": (under_middle(key=curve(ec.SECP256K1)), ALL, "secp256k1"),
    "a needless link of secp256k1": (
        GOOD.secret(ROOT) | {"tls.crt": GOOD.crt + ca(key=curve(ec.SECP256K1)).crt},
        GO,
        "secp256k1",
    ),
    "a CA signed with SHA-1": (leaf(pki.signed_with_sha1(OF_RSA, OF_RSA)), "", ""),
    "SHA-224": (leaf(hash=hashes.SHA224()), GO, "SHA224"),
    "SHA-3": (leaf(hash=hashes.SHA3_256()), ALL, "SHA3-256"),
    "PSS": (pss(32), "", ""),
    "PSS with a long salt": (pss(padding.PSS.MAX_LENGTH), ALL, "salt"),
    "EC that may not sign": (leaf(critical=[pki.key_usage("key_agreement")]), GRPC, "'digital signature'"),
    "RSA that may not sign": (
        leaf(key=RSA, critical=[pki.key_usage("key_encipherment")]),
        "server",
        "'digital signature'",
    ),
    "a CA that may not sign": (leaf(ca(critical=[pki.key_usage("digital_signature")])), ALL, "'cert sign'"),
    "a CA that is none": (leaf(ca(ca=False)), GO, "CA:TRUE"),
    "an intermediate that is no CA": (under_middle(ca=False), ALL, "CA:TRUE"),
    "a path that is just short enough": (under_middle(ca(path_length=1), path_length=0), "", ""),
    "a path that is too long": (under_middle(ca(path_length=0)), GO, "path length"),
    "a CA for servers": (leaf(ca(extra=usages(pki.SERVER))), GO, "'client auth'"),
    "a CA for clients": (leaf(ca(extra=usages(pki.CLIENT))), "peer", "'server auth'"),
    "an intermediate for clients": (under_middle(extra=usages(pki.CLIENT)), "peer server", "'server auth'"),
    "any usage": (leaf(usages=[ANY]), "server", "'server auth'"),
    "permitted names": (leaf(constrained(dns("svc", ".cluster.local"))), "", ""),
    "a name that is not permitted": (leaf(constrained(dns("svc"))), ALL, "name constraints"),
    "an excluded name": (leaf(constrained(None, dns("local"))), ALL, "name constraints"),
    "an address that is not permitted": (
        with_names(constrained([x509.IPAddress(ip_network("10.0.0.0/8"))]), x509.IPAddress(ip_address("127.0.0.1"))),
        ALL,
        "127.0.0.1",
    ),
    "an unknown extension": (leaf(extra=[UNKNOWN]), "", ""),
    "an unknown critical extension": (leaf(critical=[UNKNOWN]), ALL, "1.2.3.4"),
    "a CA with an unknown critical extension": (leaf(ca(critical=[UNKNOWN])), GO, "1.2.3.4"),
    "a CA of tomorrow": (leaf(ca(days=(1, 9))), ALL, "the CA is not valid before"),
    "an intermediate of tomorrow": (under_middle(days=(1, 9)), ALL, "the intermediate CA is not valid before"),
    "a trusted intermediate of an expired CA": (
        OUTLIVING.issue("root", NAMES).secret(OUTLIVING, ENDED),
        "server",
        "expired",
    ),
    "intermediates in any order": (
        (low := LOWER.issue("root", NAMES)).secret(ROOT) | {"tls.crt": pki.bundle(low, UPPER, LOWER)},
        "",
        "",
    ),
    "trusted by itself": (GOOD.secret(GOOD), "", ""),
    "the subject of its CA": (leaf(pki.authority("root")), "server", "same subject"),
    "that subject, but no CA": (leaf(pki.authority("root"), critical=[pki.key_usage("digital_signature")]), "", ""),
    "another key identifier": (
        leaf(ca(extra=[x509.SubjectKeyIdentifier(b"a")]), extra=[x509.AuthorityKeyIdentifier(b"b", None, None)]),
        "server",
        "key identifier",
    ),
    # A verifier for the web refuses all of these, the good and the bad alike.
    "a CA of version 1": (leaf(of_version_1()), "", ""),
    "an expired CA of version 1": (leaf(of_version_1(days=(-9, -1))), ALL, "the CA expired"),
    "a CA without basic constraints": (leaf(ca(ca=None)), GO, "CA:TRUE"),
    "a CA of RSA 1024": (leaf(ca(key=rsa.generate_private_key(65537, 1024))), "", ""),
    "a CA of P-224": (leaf(ca(key=curve(ec.SECP224R1))), "", ""),
    "a CA of Ed25519": (leaf(of_ed25519()), "", ""),
    "a path that is too long for a CA of Ed25519": (under_middle(of_ed25519(path_length=0)), GO, "path length"),
    "a name that a CA of Ed25519 excludes": (
        leaf(of_ed25519(critical=[x509.NameConstraints(None, dns("local"))])),
        ALL,
        "name constraints",
    ),
    "a permitted URI": (with_names(constrained([URI("example.org")]), URI("spiffe://example.org/etcd")), "", ""),
    "a name outside the permitted subdomains": (leaf(constrained(dns(".svc"))), ALL, "name constraints"),
    "a domain of which only subdomains are permitted": (
        with_names(constrained(dns(".svc", ".local", ".example.org")), *dns("example.org")),
        ALL,
        "forbid example.org",
    ),
    "a domain of which only subdomains are excluded": (
        with_names(constrained(None, dns(".example.org")), *dns("example.org")),
        "",
        "",
    ),
    "a CA with a critical policy": (leaf(ca(critical=[POLICY])), "", ""),
}


def fault(side, secret):
    identity = KeyPair(side, secret["tls.crt"].encode(), secret["tls.key"].encode())
    credentials = Credentials(**{side: identity, f"{side}_trust": CABundle(side, "", "", secret["ca.crt"].encode())})
    return certificate_faults(
        Cluster({"metadata": {"name": "main", "namespace": "default"}}), credentials, CLOCK.now()
    ).get(0, "")


def shakes_hands(member, server, client):
    for name in ("tls.crt", "tls.key"):  # etcd reads them at each handshake, and exits if one is empty as it starts
        (draft := member.log.parent / "draft").write_text(server[name])
        draft.replace(draft.with_name(name))
    access = Access(server["ca.crt"].encode(), client["tls.crt"].encode(), client["tls.key"].encode())
    with sync_channel(Endpoint(member.address, HOST, access)) as channel:
        try:
            return bool(rpc.MaintenanceStub(channel).Status(rpc.StatusRequest(), timeout=30))
        except grpc.RpcError:
            return False


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    good = GOOD.secret(ROOT)
    trusted = {"ca.crt": "".join(secret["ca.crt"] for secret, _, _ in CASES.values())}
    with closed_member(tmp_path_factory.mktemp("tls"), "3.6", good | trusted) as member:
        eventually(lambda: shakes_hands(member, good, good))
        yield member


@pytest.mark.parametrize("case", CASES)
def test_it_works_or_the_cause_is_named(etcd, case):
    (secret, broken, cause), good = CASES[case], GOOD.secret(ROOT)
    assert shakes_hands(etcd, secret, good) == ("server" not in broken)
    assert shakes_hands(etcd, good, secret) == ("client" not in broken)
    for side in ALL.split():
        assert cause in fault(side, secret) if side in broken else not fault(side, secret), side


@pytest.mark.parametrize("version", [1, 3])
def test_a_client_certificate_needs_no_extension(etcd, version):
    pair = ROOT.issue("root", usages=())
    if version == 1:
        pair = pki.as_version_1(pair, ROOT)
    assert shakes_hands(etcd, GOOD.secret(ROOT), pair.secret(ROOT))
    assert not fault("client", pair.secret(ROOT))


@pytest.mark.parametrize("version", ["3.5", "3.6", "3.7"])
@pytest.mark.parametrize(("allowed", "code"), [([pki.SERVER, pki.CLIENT], 200), ([pki.SERVER], 503)])
def test_the_http_api_works_or_its_fault_is_named(tmp_path, version, allowed, code):
    server, client = ROOT.issue("member", NAMES, usages=allowed), GOOD.secret(ROOT)
    (tmp_path / "client.pem").write_text(GOOD.crt + GOOD.key)
    context = ssl.create_default_context(cadata=ROOT.crt)
    context.check_hostname = False
    context.load_cert_chain(tmp_path / "client.pem")
    with closed_member(tmp_path, version, server.secret(ROOT)) as member:
        eventually(lambda: shakes_hands(member, server.secret(ROOT), client))
        with closing(HTTPSConnection(member.address, context=context, timeout=30)) as connection:
            connection.request("POST", "/v3/maintenance/status", "{}")
            assert connection.getresponse().status == code

    identity = KeyPair("server", server.crt.encode(), server.key.encode())
    credentials = Credentials(server=identity, client_trust=CABundle("client", "", "", ROOT.crt.encode()))
    found = gateway_fault(Cluster({"metadata": {"name": "main", "namespace": "default"}}), credentials)
    assert "'client auth'" in found if code == 503 else not found
