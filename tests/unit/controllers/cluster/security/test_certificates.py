"""What is wrong with a certificate or a password is named before etcd meets it."""

import gc
import random
import re
import ssl
import tracemalloc
from datetime import timedelta
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric import dsa, ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from common.api.cluster import Cluster
from common.errors import SpecError
from common.kube.credentials import Credentials
from common.system import CLOCK
from controllers.cluster.security.certificates.faults import certificate_faults, expiries, trust_annotation
from tests.support import pki

DOMAIN = "main-headless.default.svc"
NAMES = [f"*.{DOMAIN}", f"*.{DOMAIN}.cluster.local"]
CA, OTHER = pki.authority("ca"), pki.authority("other")
GOOD = CA.issue("root", NAMES)
TLS = {"peerSecret": "peer", "serverSecret": "server", "clientSecret": "client"}


async def read(spec=None, **secrets):
    spec = spec or {"security": {"tls": TLS, "enableAuth": True}}
    cluster = Cluster({"metadata": {"name": "main", "namespace": "default"}, "spec": spec})

    async def secret(namespace, name, field):
        return {key: value.encode() for key, value in secrets.get(name, GOOD.secret(CA)).items()}

    return cluster, await Credentials.read(SimpleNamespace(secret=secret), cluster, cluster.status.record)


async def faults(spec=None, pods=(), **secrets):
    return certificate_faults(*await read(spec, **secrets), CLOCK.now(), pods)


def chained(*links):
    return links[0].secret(CA) | {"tls.crt": pki.bundle(*links)}


MIDDLE, ENDED = pki.authority("middle", CA), pki.authority("ended", days=(-9, -1))
ENDED_MIDDLE = pki.authority("ended middle", CA, days=(-9, -1))
OF_RSA = pki.authority("rsa", key=rsa.generate_private_key(65537, 2048))
OF_K1 = pki.authority("k1", key=ec.generate_private_key(ec.SECP256K1()))


def edited(pair, old, new):
    """A certificate that `cryptography` would not make. Its signature no longer fits."""
    der = pair.certificate.public_bytes(Encoding.DER)
    assert old in der
    return ssl.DER_cert_to_PEM_cert(der.replace(old, new))


def with_rsa_key(bits, exponent=65537):
    """Only the public half, which takes no time to make."""
    key = rsa.RSAPublicNumbers(exponent, 2 ** (bits - 1) + 1).public_key()
    return pki.authority("ca", CA, key=SimpleNamespace(public_key=lambda: key)).crt


NEGATIVE = edited(
    CA,
    start := re.search(rb"(?s)\xa0\x03\x02\x01\x02\x02..", CA.certificate.tbs_certificate_bytes)[0],
    start[:-1] + b"\x81",
)
NO_KNOWN_KEY = edited(OTHER, bytes.fromhex("2a8648ce3d0201"), bytes.fromhex("2a8648ce3d0209"))


@pytest.mark.parametrize(
    "secret",
    [
        GOOD.secret(CA),
        GOOD.secret(OTHER, CA),
        CA.issue("root", NAMES, usages=()).secret(CA),
        CA.issue("root", [name.upper() for name in NAMES]).secret(CA),
        chained(MIDDLE.issue("root", NAMES), MIDDLE),
        chained(GOOD, ENDED_MIDDLE),
        GOOD.secret(CA) | {"tls.key": GOOD.crt + GOOD.key, "tls.crt": GOOD.key + GOOD.crt},
        GOOD.secret(CA) | {"ca.crt": NO_KNOWN_KEY + with_rsa_key(512) + CA.crt},
        MIDDLE.issue("root", NAMES).secret(MIDDLE),
        ENDED.issue("root", NAMES).secret(ENDED, pki.authority("ended", key=ENDED.private_key)),
        {key: f"a comment\n{text}\n".replace("\n", "\r\n") for key, text in GOOD.secret(CA).items()},
        {key: text.strip() for key, text in GOOD.secret(CA).items()},
    ],
)
async def test_what_etcd_takes_has_no_fault(secret):
    assert await faults(peer=secret, server=secret, client=secret) == {}


@pytest.mark.parametrize(
    ("side", "secret", "cause"),
    [
        ("peer", CA.issue("m", NAMES, [pki.SERVER]).secret(CA), "lacks the usage 'client auth'"),
        ("server", CA.issue("m", NAMES, [pki.CLIENT]).secret(CA), "lacks the usage 'server auth'"),
        ("client", CA.issue("root", [], [pki.SERVER]).secret(CA), "lacks the usage 'client auth'"),
        ("client", CA.issue("admin").secret(CA), "common name must be root"),
        ("server", CA.issue("m", NAMES, days=(-9, -1)).secret(CA), "the certificate expired at"),
        ("server", CA.issue("m", NAMES, days=(1, 9)).secret(CA), "not valid before"),
        ("peer", ENDED.issue("m", NAMES).secret(ENDED), "the CA expired at"),
        ("peer", chained(ENDED_MIDDLE.issue("m", NAMES), ENDED_MIDDLE), "the intermediate CA expired at"),
        ("peer", GOOD.secret(OTHER), "its issuer CN=ca is not trusted by spec.security.tls.peerTrustedCASecret"),
        ("peer", GOOD.secret(pki.authority("ca")), "is not trusted"),
        ("peer", chained(MIDDLE.issue("m", NAMES)), "its issuer CN=middle is not trusted"),
        ("peer", chained(OTHER.issue("m", NAMES), MIDDLE), "is not trusted"),
        ("peer", GOOD.secret(CA) | {"tls.key": CA.key}, "tls.key does not belong to tls.crt"),
        ("peer", GOOD.secret(CA) | {"tls.key": "text"}, "not an unencrypted PEM key"),
        ("peer", GOOD.secret(CA) | {"tls.crt": "text"}, "no PEM certificate"),
        ("peer", GOOD.secret(CA) | {"tls.key": f"\ufeff{GOOD.key}"}, "byte order mark"),
        ("peer", GOOD.secret(CA) | {"ca.crt": OTHER.crt.strip() + CA.crt}, "a lost newline"),
        ("peer", GOOD.secret(CA) | {"tls.crt": GOOD.crt.replace("\n", "\r")}, "needs its own line"),
        ("server", CA.issue(f"main-0.{DOMAIN}").secret(CA), f"lacks the name main-0.{DOMAIN}"),
        ("server", CA.issue("m", ["*.default.svc"]).secret(CA), f"lacks the name main-0.{DOMAIN}"),
        ("peer", CA.issue("m", NAMES[1:]).secret(CA), f"lacks the name main-0.{DOMAIN}"),
        ("peer", CA.issue("m", NAMES[:1]).secret(CA), NAMES[1]),
        ("server", pki.signed_with_sha1(OF_RSA.issue("m", NAMES), OF_RSA).secret(OF_RSA), "signed with SHA1"),
        ("server", GOOD.secret(CA) | {"tls.crt": with_rsa_key(512)}, "RSA of 512 bits"),
        ("server", GOOD.secret(CA) | {"tls.crt": with_rsa_key(16384)}, "RSA of 16384 bits"),
        ("client", GOOD.secret(CA) | {"ca.crt": with_rsa_key(512)}, "RSA of 512 bits"),
        ("client", GOOD.secret(CA) | {"ca.crt": with_rsa_key(3072, 2**3000 + 1)}, "exponent"),
        ("client", GOOD.secret(CA, OF_K1), "secp256k1"),
        ("client", GOOD.secret(CA) | {"ca.crt": CA.crt + CA.key}, "EC PRIVATE KEY"),
        ("client", GOOD.secret(CA) | {"ca.crt": CA.crt + NEGATIVE}, "negative serial number"),
        ("peer", GOOD.secret(CA) | {"tls.crt": NO_KNOWN_KEY}, "1.2.840.10045.2.9"),
        (
            "peer",
            GOOD.secret(CA) | {"tls.crt": edited(GOOD, b"\x06\x03\x55\x1d\x25", b"\x06\x03\x55\x1d\x11")},
            "cannot be read",
        ),
        (
            "peer",
            GOOD.secret(CA) | {"tls.crt": edited(GOOD, b"\x0c\x04root", b"\x0c\x04\xff\xff\xff\xff")},
            "cannot be read",
        ),
        (
            "peer",
            GOOD.secret(CA) | {"tls.crt": GOOD.crt + pki.authority("ca").crt * 200, "ca.crt": OTHER.crt},
            "is not trusted",
        ),
        ("peer", GOOD.secret(*(pki.authority("ca") for _ in range(101)), CA), "more than 100 signatures"),
    ],
)
async def test_a_fault_names_its_field_and_its_cause(side, secret, cause):
    fault = (await faults(**{side: secret}))[0]
    assert fault.startswith(f"spec.security.tls.{side}") and cause in fault


async def test_only_members_whose_names_are_missing_have_a_fault():
    secret = CA.issue("m", [f"main-{ordinal}.{DOMAIN}" for ordinal in range(3)]).secret(CA)
    assert min(await faults(peer=secret, server=secret)) == 3


async def test_one_wildcard_is_enough_where_etcd_makes_no_reverse_lookup():
    spec = {"security": {"tls": TLS}, "options": {"peer-skip-client-san-verification": True}}
    secret = CA.issue("m", NAMES[:1]).secret(CA)
    assert await faults(spec, peer=secret, server=secret) == {}


@pytest.mark.parametrize("side", ["peer", "client"])
async def test_a_new_issuer_must_be_one_that_the_serving_members_started_with(side):
    async def pod(*trusted, ready=True):
        annotations = trust_annotation((await read(**{side: GOOD.secret(*trusted)}))[1])
        return {"metadata": {"annotations": annotations}, "status": {"containerStatuses": [etcd | {"ready": ready}]}}

    etcd, reissued = {"name": "etcd"}, {side: OTHER.issue("root", NAMES).secret(CA, OTHER)}
    assert "do not trust its issuer yet" in (await faults(pods=[await pod(CA, OTHER), await pod(CA)], **reissued))[0]
    assert await faults(pods=[await pod(CA, OTHER), await pod(CA, ready=False)], **reissued) == {}
    assert await faults(pods=[await pod(CA)], **{side: GOOD.secret(pki.authority("ca", key=CA.private_key))}) == {}


async def test_the_ids_of_cas_are_those_that_running_pods_carry():
    first = pki.authority("first", key=ec.derive_private_key(1, ec.SECP256R1()))
    second = pki.authority("second", key=ec.derive_private_key(2, ec.SECP256R1()))
    _, credentials = await read(peer=GOOD.secret(first, second), client=GOOD.secret(second))
    assert list(trust_annotation(credentials).values()) == ["peer:7139669f2330 peer:d0074e2892c0 client:d0074e2892c0"]


async def test_a_bundle_lasts_as_long_as_its_newest_and_what_is_unreadable_has_no_end():
    _, credentials = await read(peer=GOOD.secret(ENDED, CA), server=GOOD.secret(CA) | {"tls.crt": "text"})
    ends = dict(expiries(credentials))
    assert ends["spec.security.tls.peerTrustedCASecret"] == CA.certificate.not_valid_after_utc
    assert "spec.security.tls.serverSecret" not in ends


async def test_a_certificate_ends_with_the_intermediate_that_it_needs():
    _, credentials = await read(peer=chained(ENDED_MIDDLE.issue("m", NAMES), ENDED_MIDDLE))
    assert dict(expiries(credentials))["spec.security.tls.peerSecret"] == ENDED_MIDDLE.certificate.not_valid_after_utc


async def test_a_ca_may_be_in_tls_crt_but_never_in_that_of_the_certificate_itself():
    assert await faults({"security": {"tls": TLS | {"peerTrustedCASecret": "ca"}}}, ca=CA.secret()) == {}
    with pytest.raises(SpecError, match=r"peerTrustedCASecret: Secret 'peer' has no ca\.crt"):
        await read(peer=GOOD.secret())


@pytest.mark.parametrize("typed", ["pass wörd", "pass wörd\n", "pass wörd\n  \n", "\ufeffpass wörd\r\n"])
async def test_a_password_is_read_as_it_was_meant(typed):
    _, credentials = await read({"security": {"rootPasswordSecret": "root"}}, root={"password": typed})
    assert credentials.password == "pass wörd" and "wörd" not in repr(credentials) + repr(credentials.access)


@pytest.mark.parametrize(("data", "cause"), [({"password": "\n"}, "has no password"), ({"password": "x" * 73}, "72")])
async def test_a_password_that_etcd_would_not_take_is_refused(data, cause):
    with pytest.raises(SpecError, match=cause):
        await read({"security": {"rootPasswordSecret": "root"}}, root=data)


async def test_a_password_with_a_million_line_ends_is_refused():
    with pytest.raises(SpecError, match="72"):
        await read({"security": {"rootPasswordSecret": "root"}}, root={"password": "\n" * 10**6 + "x"})


async def test_secrets_that_have_not_changed_are_not_parsed_again(monkeypatch):
    assert await faults() == {}
    monkeypatch.delattr("cryptography.x509.load_pem_x509_certificates")
    cluster, credentials = await read()
    assert certificate_faults(cluster, credentials, CLOCK.now()) == {}
    assert "expired" in certificate_faults(cluster, credentials, CLOCK.now() + timedelta(days=91))[0]
    assert trust_annotation(credentials) and list(expiries(credentials))


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        (rsa.generate_private_key(65537, 2048), "does not belong"),
        (ec.generate_private_key(ec.SECP521R1()), "does not belong"),
        (ed25519.Ed25519PrivateKey.generate(), "does not belong"),
        (dsa.generate_private_key(1024), "not an unencrypted PEM key"),
    ],
)
async def test_only_the_types_of_key_that_etcd_knows_are_loaded(key, cause):
    pkcs8 = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    assert cause in (await faults(peer=GOOD.secret(CA) | {"tls.key": pkcs8}))[0]


async def test_what_is_remembered_of_a_secret_is_small():
    tracemalloc.start()
    for number in range(10):
        secret = {key: f"{number}\n{'x' * 10**5}\n{text}" for key, text in GOOD.secret(CA).items()}
        assert await faults(peer=secret) == {}
    del secret
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 3 * 10**5


@pytest.mark.filterwarnings("ignore")
async def test_a_certificate_with_any_byte_changed_raises_nothing():
    chance, pairs = random.Random(1), {"tls.crt": GOOD, "ca.crt": CA}
    for _ in range(400):
        key = chance.choice(list(pairs))
        der = bytearray(pairs[key].certificate.public_bytes(Encoding.DER))
        der[chance.randrange(len(der))] ^= 1 << chance.randrange(8)
        secret = GOOD.secret(CA) | {key: ssl.DER_cert_to_PEM_cert(der)}
        cluster, credentials = await read(peer=secret, server=secret, client=secret)
        assert certificate_faults(cluster, credentials, CLOCK.now()) or key == "ca.crt"
        assert trust_annotation(credentials) or key == "ca.crt"
        assert list(expiries(credentials))
