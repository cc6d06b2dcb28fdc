"""A tenant reaches its own Secrets, and the operator's cloud identity only under its own prefix."""

import asyncio
import posixpath
import re
import unicodedata
from dataclasses import replace
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backup.catalog.locate import Locator
from backup.catalog.points import ObjectURL
from backup.errors import BackupRefused
from backup.store.address import address
from backup.store.s3.client import client
from backup.store.s3.locked import LockedStore, open_s3
from common.api.cluster import Cluster
from common.api.spec import S3
from common.errors import SpecError

AMBIENT = "s3://shared/etcd"
ALLOWED = {"bucket": "shared", "prefix": "/etcd/"}
SECRETS = {
    "s3": {"AWS_ACCESS_KEY_ID": b"id\n", "AWS_SECRET_ACCESS_KEY": b"secret\r\n"},
    "bad": {"identities": b"hunter2", "ca.crt": b"hunter2"},
    "ca": {
        "ca.crt": "\ufeff# Főtanúsítvány\r\n-----BEGIN CERTIFICATE-----\r\nAAAA\r\n-----END CERTIFICATE-----".encode()
    },
}


@pytest.fixture(autouse=True)
def no_endpoint_of_its_own(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)


def locator(s3, ambient=AMBIENT, source=None, status=None, **backup):
    async def read(namespace, name, field):
        assert namespace == "team"
        return SECRETS[name]

    spec = {"backup": {"s3": s3, **backup}, "bootstrap": {"restore": source}}
    return Locator(
        Cluster({"metadata": {"namespace": "team", "name": "main"}, "spec": spec, "status": status or {}}),
        read,
        open_s3,
        ambient,
    )


async def test_the_operators_identity_serves_a_tenants_own_prefix():
    location = await locator(ALLOWED).own()
    assert (location.root, location.store.settings.credentials) == ("etcd/team/main/", None)
    assert (await locator(ALLOWED, source={"name": "old"}).bootstrap()).root == "etcd/team/old/"
    assert await locator(ALLOWED).own(ObjectURL("shared", "etcd/team/import.db"))


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: locator(ALLOWED, ambient="").own(),
        lambda: locator(ALLOWED | {"bucket": "other"}).own(),
        lambda: locator({"bucket": "shared/other"}).own(),
        lambda: locator(ALLOWED | {"prefix": "etcd/victim"}).own(),
        lambda: locator(ALLOWED | {"prefix": "etcd/team/../victim"}).own(),
        lambda: locator(ALLOWED | {"endpoint": "elsewhere.invalid"}).own(),
        lambda: locator(ALLOWED | {"caSecret": "s3"}).own(),
        lambda: locator(ALLOWED).own(ObjectURL("shared", "etcd/team-b/main/file")),
        lambda: locator(ALLOWED).own(ObjectURL("shared", "etcd/team/../victim/file")),
        lambda: locator(ALLOWED).own(ObjectURL("other", "etcd/team/file")),
        lambda: locator(ALLOWED).own(ObjectURL("shared/etcd", "team/file")),
        lambda: locator(ALLOWED).own(ObjectURL("shared", "etcd/team/..\\victim/file")),
        lambda: locator(ALLOWED).own(ObjectURL("shared", "etcd/team/%2e%2e/victim/file")),
        lambda: locator(ALLOWED | {"region": "s3"}).own(),  # shared.s3.s3.amazonaws.com is anybody's bucket
        lambda: locator(ALLOWED | {"region": "s3-website-us-east-1"}).own(),
        lambda: locator(ALLOWED, source={"namespace": "victim"}).bootstrap(),
        lambda: locator(ALLOWED, source={"name": "../victim/main"}).bootstrap(),
        lambda: locator(ALLOWED | {"credentialsSecret": "s3"}, source={"s3": {"bucket": "other"}}).bootstrap(),
    ],
)
async def test_and_nothing_else(attempt):
    with pytest.raises(SpecError, match=r"spec\.(backup|bootstrap\.restore)(\.s3|: .* is not a path)"):
        await attempt()


async def test_a_tenants_own_keys_go_anywhere():
    location = await locator({"bucket": "b", "credentialsSecret": "s3"}, source={"namespace": "prod"}).bootstrap()
    assert (location.root, location.store.settings.credentials) == ("prod/main/", ("id", "secret", ""))


async def test_a_bad_secret_is_named_and_not_quoted():
    with pytest.raises(SpecError, match="credentialsSecret: Secret 'bad' has no AWS_ACCESS_KEY_ID"):
        await locator({"bucket": "b", "credentialsSecret": "bad"}).own()
    with pytest.raises(SpecError, match=r"encryptionSecret.*line 1") as caught:
        await locator(ALLOWED, encryptionSecret="bad").own()
    assert "hunter2" not in str(caught.value)


async def test_a_ca_is_handed_on_as_plain_pem_or_its_field_is_named():
    location = await locator({"bucket": "b", "credentialsSecret": "s3", "caSecret": "ca"}).own()
    assert location.store.settings.ca == "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
    with pytest.raises(SpecError, match=r"spec\.backup\.s3\.caSecret.*no certificate"):
        await locator({"bucket": "b", "credentialsSecret": "s3", "caSecret": "bad"}).own()


@pytest.mark.parametrize(
    ("named", "key"),
    [
        (None, "etcd/victim/main/1/snapshots/x.db.zst"),
        (None, "etcd/team/main/../../victim/main/x"),
        (None, "etcd/team/main/%2E%2E%2F%2E%2E%2Fvictim"),
        (ObjectURL("shared", "etcd/team/import.db"), "etcd/team/import.db.other"),
        (ObjectURL("shared", "etcd/team/import.db"), "etcd/team/main/x"),
    ],
)
async def test_no_other_key_is_signed_read_or_deleted(monkeypatch, named, key):
    for way_out in ("client", "signer"):
        monkeypatch.setattr(f"backup.store.s3.bucket.{way_out}", lambda _: pytest.fail("it asked the store"))
    store = (await locator(ALLOWED).own(named)).store
    for call in (store.presign, store.delete, lambda key: store.get(key, 1)):
        with pytest.raises(BackupRefused, match="is outside"):
            call(key)


PIECES = [
    "/",
    "/",
    ".",
    "..",
    "\\",
    "%2e",
    "%2F",
    "%5c",
    "%252e",
    "\uff0e",
    "\uff0f",
    "\u2025",
    " ",
    "\t",
    ";",
    "é",
    "a",
]
PATHS = st.lists(st.sampled_from([*PIECES, "etcd", "team", "victim"]), max_size=7).map("".join)


def as_a_lax_server_reads(key):
    text = unicodedata.normalize("NFKC", unquote(unquote(key))).replace("\\", "/")
    parts = (part.partition(";")[0].strip() or part for part in text.split("/"))
    return posixpath.normpath("/" + "/".join(parts)) + "/"


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(st.sampled_from(["prefix", "bucket", "namespace", "name", "object", "key"]), PATHS)
def test_no_spelling_leads_out_of_the_namespace(field, path):
    s3 = {"prefix": {"prefix": f"etcd/team/{path}"}, "bucket": {"bucket": f"shared/etcd/team/{path}", "prefix": ""}}
    source = {"namespace": {"namespace": f"team/{path}"}, "name": {"name": path}}.get(field, {"name": "old"})
    named = ObjectURL("shared", f"etcd/team/{path}x") if field == "object" else None
    try:
        location = asyncio.run(locator(ALLOWED | s3.get(field, {}), source=source).bootstrap(named))
        key = named.key if named else location.root + (path if field == "key" else "x")
        location.store.confine(key)
    except (SpecError, BackupRefused):
        return
    assert location.store.settings.bucket == "shared"
    assert as_a_lax_server_reads(key).startswith("/etcd/team/")


@pytest.mark.parametrize("region", ["", "eu-west-1", " EU-WEST-1 ", "us-gov-west-1", "Europe (Ireland) eu-west-1"])
async def test_the_operators_identity_signs_only_for_its_bucket_at_aws(region):
    store = (await locator(ALLOWED | {"region": region}).own()).store
    keyed = client(replace(store.settings, credentials=("id", "secret", "")))
    host = urlsplit(keyed.generate_presigned_url("get_object", {"Bucket": "shared", "Key": "key"})).hostname
    assert re.fullmatch(r"shared\.s3(\.(eu-west-1|us-gov-west-1))?\.amazonaws\.com", host)


R2, SPACES = "https://0123abcd.r2.cloudflarestorage.com", "https://fra1.digitaloceanspaces.com"
CONSOLE = "https://eu-west-1.console.aws.amazon.com/s3/buckets/backups?region=eu-west-1&prefix=a/b%20c/&tab=objects"
ACCESS_POINT = "arn:aws:s3:eu-west-1:123456789012:accesspoint/backups"


@pytest.mark.parametrize(
    ("pasted", "meant"),
    [
        ({"bucket": " backups/\n"}, {}),
        ({"bucket": "backups/a"}, {"prefix": "a/"}),
        ({"bucket": "S3://backups/a/"}, {"prefix": "a/"}),
        ({"bucket": "gs://backups", "prefix": "a"}, {"prefix": "a/"}),
        ({"bucket": "arn:aws:s3:::backups"}, {}),
        ({"bucket": "arn:aws-cn:s3:::backups/a/*"}, {"prefix": "a/"}),
        ({"bucket": CONSOLE}, {"prefix": "a/b c/", "region": "eu-west-1"}),
        ({"bucket": "https://backups.s3.eu-west-1.amazonaws.com/a/"}, {"prefix": "a/", "region": "eu-west-1"}),
        ({"endpoint": f"{R2}/backups"}, {"url": R2}),
        ({"endpoint": "HTTPS://Backups.FRA1.digitaloceanspaces.com/ "}, {"url": SPACES}),
        ({"endpoint": "backups.s3.eu-west-1.amazonaws.com"}, {"url": "https://s3.eu-west-1.amazonaws.com"}),
        ({"region": "US East (N. Virginia) us-east-1"}, {"region": "us-east-1"}),
        ({"region": "EU-WEST-1"}, {"region": "eu-west-1"}),
        # These have always worked, and mean what they did.
        ({"bucket": ACCESS_POINT}, {"bucket": ACCESS_POINT}),
        ({"bucket": "Old_Bucket"}, {"bucket": "Old_Bucket"}),
        ({"endpoint": "http://backups.storage.svc:9000"}, {"url": "http://backups.storage.svc:9000"}),
        ({"endpoint": "https://store.example/storage/v1/S3"}, {"url": "https://store.example/storage/v1/S3"}),
        ({"endpoint": "http://[::1]:9000", "region": "GRA"}, {"url": "http://[::1]:9000", "region": "GRA"}),
        ({"prefix": "backups/a"}, {"prefix": "backups/a/"}),
        ({"prefix": "/s3:/backups/a/"}, {"prefix": "s3:/backups/a/"}),
    ],
)
async def test_settings_work_as_a_console_shows_them(pasted, meant):
    location = await locator({"bucket": "backups", "credentialsSecret": "s3"} | pasted).own()
    found = {name: getattr(location.store.settings, name) for name in ("bucket", "url", "region")}
    found["prefix"] = location.root.removesuffix("team/main/")
    assert found == {"bucket": "backups", "url": "", "region": "", "prefix": ""} | meant


@pytest.mark.parametrize(
    ("pasted", "named"),
    [
        ({"bucket": "my backups"}, "bucket"),
        ({"bucket": "s3://"}, "bucket"),
        ({"bucket": "https://minio.example/backups"}, "bucket.*endpoint"),
        ({"bucket": "backups/a", "prefix": "b"}, "bucket.*prefix"),
        ({"prefix": "s3://backups/a/"}, "prefix.*'a'.*'/s3:/backups/a/'"),
        ({"prefix": "arn:aws:s3:::backups/a"}, "prefix.*'a'"),
        ({"prefix": CONSOLE}, "prefix.*'a/b c'"),
        ({"prefix": "a" * 2000}, "prefix"),
        ({"endpoint": "s3://backups"}, "endpoint"),
        ({"endpoint": CONSOLE}, "endpoint.*console"),
        ({"endpoint": "http://minio:9001/browser/backups"}, "endpoint.*console"),
        ({"endpoint": f"{R2}/backups/a"}, "endpoint.*prefix"),
        ({"endpoint": "https://other.fra1.digitaloceanspaces.com"}, "endpoint.*'other'"),
        ({"endpoint": "http://no good"}, "endpoint"),
        ({"endpoint": "http://minio:port"}, "endpoint"),
        ({"region": "Western Europe"}, "region"),
    ],
)
async def test_or_the_field_is_named(pasted, named):
    with pytest.raises(SpecError, match=rf"^spec\.backup\.s3\.{named}"):
        await locator({"bucket": "backups", "credentialsSecret": "s3"} | pasted).own()


async def test_a_cluster_that_already_backs_up_into_a_folder_named_s3_goes_on_there():
    s3, root = {"bucket": "backups", "prefix": "s3://backups/a/", "credentialsSecret": "s3"}, "s3:/backups/a/team/main/"
    assert (await locator(s3, status={"backup": {"lastKey": f"{root}1/snapshots/x.db.zst"}}).own()).root == root


def test_an_endpoint_with_a_password_in_it_is_refused_without_repeating_it():
    with pytest.raises(SpecError, match="credentialsSecret") as refusal:
        address(S3(bucket="b", endpoint="http://key:hunter2@store"), "s3")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ({"serverSideEncryption": " aes256"}, {"ServerSideEncryption": "AES256"}),
        ({"serverSideEncryption": "SSE-KMS"}, {"ServerSideEncryption": "aws:kms"}),
        ({"kmsKeyID": "alias/etcd\n"}, {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "alias/etcd"}),
    ],
)
async def test_encryption_as_people_write_it(written, sent):
    assert (await locator(ALLOWED | written).own()).store._protection() == sent


@pytest.mark.parametrize(
    ("written", "field"),
    [
        ({"serverSideEncryption": "true"}, "serverSideEncryption"),
        ({"serverSideEncryption": "AES256", "kmsKeyID": "key"}, "kmsKeyID"),
        ({"kmsKeyID": "key\r\nX-Other: header"}, "kmsKeyID"),
        ({"kmsKeyID": "https://console.aws.amazon.com/kms/home#/kms/keys/1234"}, "kmsKeyID"),
        ({"objectLock": {"mode": "Legal", "duration": "1d"}}, "objectLock.mode"),
        ({"objectLock": {"mode": "Compliance", "duration": "30m"}}, "objectLock.duration"),
        ({"objectLock": {"mode": "Compliance", "duration": "36500d"}}, "objectLock.duration"),
    ],
)
async def test_a_wrong_protection_names_its_field(written, field):
    with pytest.raises(SpecError) as caught:
        await locator(ALLOWED | written).own()
    assert caught.value.field == f"spec.backup.s3.{field}"


async def test_only_backups_are_read_past_an_overwrite_and_not_a_file_to_import():
    found = locator(ALLOWED | {"objectLock": {"mode": "governance ", "duration": "30d"}})
    names = (None, ObjectURL("shared", "etcd/team/main/1/snapshots/x"), ObjectURL("shared", "etcd/team/file"))
    assert [isinstance((await found.own(named)).store, LockedStore) for named in names] == [True, True, False]


async def test_each_store_has_the_folder_under_its_own_prefix():
    copies = [{"name": "west", "s3": {"bucket": "other", "prefix": "far/", "credentialsSecret": "s3"}}]
    stores = (await locator(ALLOWED, folder=" /team//shared/ ", copies=copies).own()).each_store()
    urls = {name: location.url for name, location in stores.items()}
    assert urls == {"": "s3://shared/etcd/team/shared/", "west": "s3://other/far/team/shared/"}


@pytest.mark.parametrize("folder", ["victim/main", "team", "teams/main", "team/../victim", "team/%2e%2e/victim"])
async def test_with_the_operators_identity_the_folder_lies_under_the_namespace(folder):
    with pytest.raises(SpecError):
        await locator(ALLOWED, folder=folder).own()
    with pytest.raises(SpecError):
        await locator(ALLOWED, source={"folder": folder}).bootstrap()


async def test_a_pasted_address_is_no_folder():
    with pytest.raises(SpecError, match=r"spec\.backup\.folder.*write it like team/main"):
        await locator(ALLOWED, folder="s3://shared/etcd/team/main").own()


async def test_a_rebuild_reads_the_folder_that_backups_go_to():
    location = await locator(ALLOWED, folder="team/shared", source={}).bootstrap()
    assert (location.root, location.folder) == ("etcd/team/shared/", "")


async def test_the_operators_identity_may_serve_several_buckets():
    copies = [{"name": "west", "s3": {"bucket": "west"}}, {"name": "stray", "s3": {"bucket": "other"}}]
    location = await locator(ALLOWED, ambient=f"{AMBIENT}, s3://west", copies=copies).own()
    assert {name: alone.reach for name, alone in location.apart.items()} == {"": "etcd/team/", "west": "team/"}
    assert "only what is under s3://shared/etcd/team/ or s3://west/team/" in location.unopened["stray"]


async def test_a_copy_in_the_first_stores_place_is_none():
    location = await locator(ALLOWED, copies=[{"name": "twin", "s3": ALLOWED | {"prefix": "etcd"}}]).own()
    assert "the same place as the first store" in location.unopened["twin"]


async def test_a_folder_that_the_other_site_has_named_is_reached_in_whichever_store_has_it():
    copies = [{"name": "west", "s3": {"bucket": "other", "prefix": "far", "credentialsSecret": "s3"}}]
    source = (await locator(ALLOWED, copies=copies).own()).at("s3://other/far/team/source/")
    assert (source.store.settings.bucket, source.root) == ("other", "far/team/source/")
