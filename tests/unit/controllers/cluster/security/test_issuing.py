"""What the operator issues, from which CAs, and for which names."""

import ssl
from datetime import timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa

from common.api.cluster import Cluster
from common.errors import SpecError
from common.kube.credentials import CABundle, KeyPair
from common.system import CLOCK, RANDOMNESS
from controllers.cluster.security.certificates.authority import as_pem, describes, issue, new_authority, read_authority
from controllers.cluster.security.certificates.leaves import user_secret, wanted_leaves
from controllers.cluster.security.certificates.summary import summary_of
from tests.support import pki

ROOT = pki.authority("root")


def wanted(users=(), **tls):
    spec = {"security": {"tls": tls, "users": list(users)}}
    status = {"record": {"format": 2, "closed": True, "auth": True}}
    return wanted_leaves(Cluster({"metadata": {"name": "main", "namespace": "team"}, "spec": spec, "status": status}))


def leaf(kind, **tls):
    return next(found for found in wanted(**tls).leaves if found.kind == kind)


def read(secret, change=lambda text: text):
    return read_authority("ca", {key: change(text).encode() for key, text in secret.items()}, CLOCK.now())


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (" Etcd.Example.COM. ", "etcd.example.com"),
        ("https://etcd.example.com:2379/v3", "etcd.example.com"),
        ("etcd.example.com:2379", "etcd.example.com"),
        ("*.example.com", "*.example.com"),
        ("bücher.example", "xn--bcher-kva.example"),
        ("192.0.2.1", "192.0.2.1"),
        ("192.0.2.1:2379", "192.0.2.1"),
        ("2001:DB8:0::1", "2001:db8::1"),
        ("https://[2001:db8::1]:2379", "2001:db8::1"),
    ],
)
def test_an_extra_name_is_taken_as_people_write_it(text, name):
    server = leaf("server", extraNames=[text])
    assert name in (*server.dns_names, *server.addresses)
    issued = issue(read(ROOT.secret()), server, CLOCK.now(), RANDOMNESS)
    assert describes(x509.load_pem_x509_certificate(issued["tls.crt"]), server)


@pytest.mark.parametrize("text", ["", "a b", "a,b", "192.0.2.0/24", "192.0.2.256", "a..b", "a.*.b", "x" * 64, "[::1"])
def test_a_wrong_extra_name_is_named_and_holds_up_no_certificate(text):
    found = wanted(extraNames=[text])
    assert "extraNames[0]" in found.faults[0] and found.leaves == wanted().leaves


def test_each_user_has_a_secret_of_its_own_whatever_its_name():
    names = ["app", "App", "a/p", "a:p", "..", "é", "x" * 253]
    secrets = [user_secret("main", name) for name in names]
    assert secrets[0] == "main-user-app" and len(set(secrets)) == len(names)
    assert all(len(name) <= 253 and name.replace("-", "").isalnum() and name.isascii() for name in secrets)


def test_a_name_that_fits_into_no_certificate_needs_a_password():
    assert "at most 64 bytes" in wanted([{"name": "x" * 65}]).faults[0]
    assert not wanted([{"name": "x" * 65, "passwordSecret": "x"}]).faults


@pytest.mark.parametrize(
    "secret",
    [
        ROOT.secret(),
        pki.authority("rsa", key=rsa.generate_private_key(65537, 2048)).secret(),
        pki.authority("edwards", key=ed25519.Ed25519PrivateKey.generate()).secret(),
        pki.authority("intermediate", ROOT).secret(ROOT),
    ],
    ids=["EC", "RSA", "Ed25519", "intermediate"],
)
@pytest.mark.parametrize(
    "change", [str, lambda text: "\ufeff" + text.replace("\n", " \r\n  ")], ids=["clean", "edited"]
)
def test_what_a_ca_of_the_user_signs_passes_the_checks_and_ends_with_that_ca(secret, change):
    authority = read(secret, change)
    for kind in ("peer", "server", "client"):
        issued = issue(authority, leaf(kind), CLOCK.now(), RANDOMNESS)
        trust = CABundle("trust", "", "", as_pem(authority.certificate))
        summary = summary_of(kind, KeyPair("pair", issued["tls.crt"], issued["tls.key"]), trust)
        assert not summary.fault and summary.ends["pair"] == authority.certificate.not_valid_after_utc


@pytest.mark.parametrize(
    ("secret", "cause"),
    [
        ({"tls.crt": ROOT.crt}, "has no tls.key"),
        (ROOT.issue("leaf").secret(), "CA:TRUE"),
        (ROOT.secret() | {"tls.key": pki.authority("other").key}, "does not belong"),
        (pki.authority("old", days=(-9, -1)).secret(), "has expired"),
        (ROOT.secret() | {"tls.crt": "text"}, "no PEM certificate"),
    ],
)
def test_a_secret_that_is_no_ca_is_refused_with_the_cause(secret, cause):
    with pytest.raises(SpecError, match=cause):
        read(secret)


@pytest.mark.parametrize("trusted", ["old", "new"])
def test_a_strict_client_that_trusts_either_ca_accepts_the_server_after_a_rotation(tmp_path, trusted):
    now = CLOCK.now()
    old = new_authority("main", now - timedelta(days=1), RANDOMNESS, None)
    new = read_authority("ca", new_authority("main", now, RANDOMNESS, old).data, now)
    (tmp_path / "pair").write_bytes(b"".join(issue(new, leaf("server"), now, RANDOMNESS).values()))
    server_side = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server_side.load_cert_chain(tmp_path / "pair")
    client_side = ssl.create_default_context(cadata=as_pem({"old": old, "new": new}[trusted].certificate).decode())
    client_side.verify_flags |= ssl.VERIFY_X509_STRICT
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = client_side.wrap_bio(down, up, server_hostname="main.team.svc")
    for side in (client, server_side.wrap_bio(up, down, server_side=True)):
        with pytest.raises(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()
    assert ("DNS", "main.team.svc") in client.getpeercert()["subjectAltName"]
