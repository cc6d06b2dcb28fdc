"""Any S3: MinIO and moto, and the ways in which a store can be particular or broken."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest

from backup.catalog.location import Location
from backup.errors import BackupError, BackupRefused
from backup.restore.planning import plan_for
from backup.store.port import Link
from backup.store.s3.bucket import PART_SIZE, S3Store
from backup.store.s3.client import client
from backup.store.s3.downloads import DOWNLOADS
from backup.store.trust import certificates
from common.system import CLOCK
from tests.support.s3 import KEY_ID, SECRET, proxy, self_signed, tunnel

LARGE = os.urandom(2 * PART_SIZE + 1)


@pytest.fixture(params=["minio", "moto"])
def server(request):
    return request.getfixturevalue(request.param)


def upload(store, key, data):
    with store.upload(key) as write:
        write(data)


def assert_works(store, tmp_path):
    for key, data in (("a/small +%", b"data"), ("a/large", LARGE)):
        upload(store, key, data)
        assert store.get(key, len(data)) == data
        DOWNLOADS.fetch(Link(key, store.presign(key), store.settings.ca), tmp_path / "file", len(data))
        assert (tmp_path / "file").read_bytes() == data
    store.delete("a/large")
    assert [entry.key for entry in store.scan("a/")] == ["a/small +%"]


def open_uploads(server, settings):
    return [item["Key"] for item in server.client.list_multipart_uploads(Bucket=settings.bucket).get("Uploads", [])]


def test_a_store_that_refuses_checksum_headers(server, tmp_path):
    with proxy(server) as front:
        front.rule = lambda r: (400, "InvalidArgument") if "checksum" in f"{r.headers}{r.path}".lower() else None
        assert_works(S3Store(replace(server.new_bucket(), endpoint=f"{front.endpoint}/")), tmp_path)


@pytest.mark.parametrize("path_style", [True, False])
def test_a_store_with_only_one_addressing_style(minio, tmp_path, monkeypatch, path_style):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **options: resolve("127.0.0.1", *rest, **options))
    with proxy(minio) as front:
        front.rule = lambda r: None if r.headers["Host"].startswith("localhost") == path_style else (403, "Other")
        settings = replace(minio.new_bucket(), endpoint=f"http://localhost:{front.port}", path_style=path_style)
        assert_works(S3Store(settings), tmp_path)
        with pytest.raises(BackupRefused, match="forcePathStyle"):
            list(S3Store(replace(settings, path_style=not path_style)).scan(""))


@pytest.mark.parametrize(
    "saved",
    [
        lambda ca: ca,
        lambda ca: f"# NetLock Arany (Class Gold) Főtanúsítvány\n{ca}",
        lambda ca: "\ufeff" + ca.replace("\n", "\r\n"),
        lambda ca: "    " + ca.replace("\n", " "),
        lambda ca: ca.replace("CERTIFICATE", "TRUSTED CERTIFICATE"),
    ],
)
def test_a_private_ca_serves_backups_and_downloads_alike(minio, tmp_path, saved):
    ca = certificates(saved(self_signed(tmp_path / "pem")))
    with proxy(minio, tmp_path / "pem") as front:
        store = S3Store(replace(minio.new_bucket(), endpoint=f"127.0.0.1:{front.port}", ca=ca))
        store.put("key", b"data")
        DOWNLOADS.fetch(Link("key", store.presign("key"), ca), tmp_path / "file", 4)
        assert (tmp_path / "file").read_bytes() == b"data"


def test_large_objects_pass_through_tls_and_an_unknown_ca_is_named(minio, tmp_path):
    ca = self_signed(tmp_path / "pem")
    with proxy(minio, tmp_path / "pem") as front:
        settings = replace(minio.new_bucket(), endpoint=f"127.0.0.1:{front.port}")
        assert_works(S3Store(replace(settings, ca=ca)), tmp_path)
        with pytest.raises(BackupError, match=r"CERTIFICATE_VERIFY_FAILED.*caSecret"):
            list(S3Store(settings).scan(""))


@pytest.mark.parametrize("ca", ["# nothing yet", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"])
def test_a_ca_that_is_none_is_refused_by_both(minio, tmp_path, ca):
    settings = replace(minio.new_bucket(), endpoint=minio.endpoint.replace("http", "https"), ca=ca)
    with pytest.raises(BackupRefused, match=r"caSecret.*certificate"):
        list(S3Store(settings).scan(""))
    with pytest.raises(BackupRefused, match=r"caSecret.*certificate"):
        DOWNLOADS.fetch(Link("key", settings.endpoint, ca), tmp_path / "file", 4)


def test_one_proxy_setting_serves_backups_and_the_downloads_of_a_plan(minio, tmp_path, monkeypatch):
    store = S3Store(replace(minio.new_bucket(), endpoint="http://store.invalid"))
    with proxy(minio) as front:
        with monkeypatch.context() as controller:
            controller.setenv("http_proxy", front.endpoint)
            controller.setenv("no_proxy", "10.0.0.0/8")
            store.put("key", b"data")
            plan = plan_for("key", Location(store, ""), "id", "3.6")
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        DOWNLOADS.fetch(plan.link(plan.snapshot), tmp_path / "file", 4)
    assert (tmp_path / "file").read_bytes() == b"data"


def test_a_store_with_tls_is_reached_through_a_tunnel_whose_password_stays_secret(minio, tmp_path, monkeypatch):
    ca = self_signed(tmp_path / "pem", "store.invalid")
    settings = replace(minio.new_bucket(), endpoint="store.invalid", ca=ca)
    with proxy(minio, tmp_path / "pem") as front, tunnel(front.port, "user:secret") as port:
        monkeypatch.setenv("no_proxy", "10.0.0.0/8")
        monkeypatch.setenv("https_proxy", f"http://user:secret@127.0.0.1:{port}")
        assert_works(S3Store(settings), tmp_path)
        monkeypatch.setenv("https_proxy", f"http://user:wrong@127.0.0.1:{port}")
        with pytest.raises(BackupError, match="the proxy answers 407") as caught:
            S3Store(replace(settings, region="other")).put("key", b"")
    assert "wrong" not in str(caught.value)


def test_the_ca_bundle_of_the_process_counts_for_its_own_calls_and_not_for_a_restore(minio, tmp_path, monkeypatch):
    (tmp_path / "bundle").write_text(self_signed(tmp_path / "pem"))
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "bundle"))
    with proxy(minio, tmp_path / "pem") as front:
        store = S3Store(replace(minio.new_bucket(), endpoint=f"127.0.0.1:{front.port}"))
        store.put("key", b"data")
        with pytest.raises(BackupError, match=r"CERTIFICATE_VERIFY_FAILED.*caSecret"):
            store.first_bytes("key")


def test_a_download_follows_a_redirect_to_a_url_as_it_was_signed(minio, tmp_path):
    store = S3Store(minio.new_bucket())
    store.put("a +%~é", b"data")
    with proxy(minio) as front:
        front.rule = lambda _: (307, "", ("Location", store.presign("a +%~é")))
        DOWNLOADS.fetch(Link("key", front.endpoint), tmp_path / "file", 4)
    assert (tmp_path / "file").read_bytes() == b"data"


@pytest.mark.parametrize("size", [1, 2**20], ids=["buffered", "large"])
def test_a_download_names_a_full_disk(minio, tmp_path, size):
    store = S3Store(minio.new_bucket())
    store.put("key", bytes(size))
    (tmp_path / "file").symlink_to("/dev/full")
    with pytest.raises(BackupRefused, match=f"no space is left in {tmp_path}"):
        DOWNLOADS.fetch(Link("key", store.presign("key")), tmp_path / "file", 2**20)


def test_a_gate_downloads_without_boto3_and_also_after_a_fork(minio, tmp_path):
    store = S3Store(minio.new_bucket())
    store.put("key", b"data")
    program = """
import multiprocessing, pathlib, sys
import agent.gate
assert "aiohttp" not in sys.modules
import backup.restore.seed
from backup.store.port import Link
from backup.store.s3.downloads import DOWNLOADS
link = Link("key", sys.argv[1])
DOWNLOADS.fetch(link, pathlib.Path(sys.argv[2], "parent"), 4)
arguments = (link, pathlib.Path(sys.argv[2], "child"), 4)
child = multiprocessing.get_context("fork").Process(target=DOWNLOADS.fetch, args=arguments)
child.start()
child.join()
assert "botocore" not in sys.modules
"""
    ended = subprocess.run([sys.executable, "-c", program, store.presign("key"), tmp_path], capture_output=True)
    assert (ended.returncode, ended.stderr) == (0, b"")
    assert (tmp_path / "parent").read_bytes() == (tmp_path / "child").read_bytes() == b"data"


def test_a_session_token_is_sent_and_signed_into_urls(moto):
    with proxy(moto) as front:
        store = S3Store(replace(moto.new_bucket(), endpoint=front.endpoint, credentials=(KEY_ID, SECRET, "token")))
        store.put("key", b"")
        url = store.presign("key")
    assert front.seen[0].headers["X-Amz-Security-Token"] == "token"
    assert "X-Amz-Security-Token=token" in url


@pytest.mark.parametrize("region", ["", "us-west-2"])
def test_a_url_is_signed_for_the_real_region_of_the_bucket(moto, region):
    moved = (301, "PermanentRedirect", ("x-amz-bucket-region", "eu-west-1"))
    with proxy(moto) as front:
        front.rule = lambda r: (403, "AccessDenied") if "/eu-west-1/" in r.headers["Authorization"] else moved
        store = S3Store(replace(moto.new_bucket(), endpoint=front.endpoint, region=region))
        assert "%2Feu-west-1%2Fs3%2F" in store.presign("key")


def test_without_keys_the_identity_of_the_process_is_used(minio, tmp_path, monkeypatch):
    settings = replace(minio.new_bucket(), endpoint="", credentials=None, path_style=True)
    own = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_ENDPOINT_URL": minio.endpoint}
    for name, value in own.items():
        monkeypatch.setenv(name, value)
    assert client(settings).meta.endpoint_url == minio.endpoint
    assert_works(S3Store(settings), tmp_path)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"bucket": "not-there"}, r"NoSuchBucket \(The specified bucket does not exist\); check s3\.bucket"),
        ({"bucket": "no good"}, "Invalid bucket name"),
        ({"credentials": (KEY_ID, "wrong", "")}, r"SignatureDoesNotMatch \(.*\); check s3\.credentialsSecret"),
        ({"credentials": (KEY_ID, SECRET, "two\nlines")}, "a character that HTTP cannot carry"),
        ({"credentials": ("", "", "")}, "credentials are empty"),
        ({"endpoint": "http://no good"}, "Invalid endpoint"),
        ({"region": "no/good"}, "region_name"),
    ],
)
def test_a_wrong_setting_is_named(minio, change, named):
    with pytest.raises(BackupRefused, match=named):
        list(S3Store(replace(minio.new_bucket(), **change)).scan(""))


@pytest.mark.parametrize(
    ("fault", "kind", "named"),
    [
        ((403, "AccessDenied"), BackupRefused, "403"),
        ((413, "TooLarge"), BackupRefused, "413"),
        ("hang", BackupError, "no answer"),
    ],
)
def test_a_failed_upload_leaves_nothing_open(moto, fault, kind, named):
    with proxy(moto) as front:
        front.rule = lambda r: fault if "partNumber=2" in r.path else None
        store = S3Store(replace(moto.new_bucket(), endpoint=front.endpoint, timeout=1))
        with pytest.raises(BackupError, match=named) as caught:
            upload(store, "key", LARGE)
        assert (caught.type, list(store.scan("")), open_uploads(moto, store.settings)) == (kind, [], [])


def test_throttling_is_ridden_out(minio):
    with proxy(minio) as front:
        front.rule = lambda r: (503, "SlowDown") if len(front.seen) == 1 else None
        store = S3Store(replace(minio.new_bucket(), endpoint=front.endpoint))
        upload(store, "key", b"data")
        assert store.get("key", 4) == b"data"


def test_a_listing_is_whole_or_an_error(minio):
    store = S3Store(minio.new_bucket())
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: store.put(f"{n:04}", b""), range(1010)))
    assert [entry.key for entry in store.scan("")] == [f"{n:04}" for n in range(1010)]
    with proxy(minio) as front:
        behind = S3Store(replace(store.settings, endpoint=front.endpoint))
        front.rule = lambda r: (500, "InternalError") if "continuation-token" in r.path else None
        with pytest.raises(BackupError, match="500") as caught:
            list(behind.scan(""))
        assert caught.type is BackupError
        front.rule = lambda r: (200, "")
        with pytest.raises(BackupError, match="not a complete S3 listing"):
            list(behind.scan(""))


def test_a_scan_fetches_only_the_pages_that_are_read(server):
    keys = ["r/1-a/x", "r/1/x", "r/2/x"]
    with proxy(server) as front:
        store = S3Store(replace(server.new_bucket(), endpoint=front.endpoint))
        for key in keys:
            store.put(key, b"")
        assert [entry.key for entry in store.scan("r/", page_size=2)] == keys
        assert list(store.folders("r/", page_size=2)) == ["r/1-a/", "r/1/", "r/2/"]
        front.seen.clear()
        assert (next(store.scan("r/", "r/1/", 1)).key, len(front.seen)) == ("r/1/x", 1)


def page(*keys, token=""):
    modified = "<LastModified>2026-01-01T00:00:00Z</LastModified>"
    items = "".join(f"<Contents><Key>{key}</Key><Size>1</Size>{modified}</Contents>" for key in keys)
    more = (
        f"<IsTruncated>{str(bool(token)).lower()}</IsTruncated><NextContinuationToken>{token}</NextContinuationToken>"
    )
    return f"<ListBucketResult>{more}{items}</ListBucketResult>".encode()


@pytest.mark.parametrize(
    ("answer", "named"),
    [
        (page("r/b", "r/a"), "in order"),
        (page("r/a", token="t"), "repeats keys"),
        (page("elsewhere"), "in order"),
        (page(token="t"), "repeats a page"),
        (page("r/a").replace(b"Size", b"Other"), "has no 'Size'"),
    ],
)
def test_a_listing_that_cannot_be_trusted_is_refused(moto, answer, named):
    with proxy(moto) as front:
        front.rule = lambda _: answer
        with pytest.raises(BackupError, match=named):
            list(S3Store(replace(moto.new_bucket(), endpoint=front.endpoint)).scan("r/"))


def test_abandoned_uploads_are_cleared_away(server):
    store = S3Store(server.new_bucket())
    for key in ("ours/1/snapshots/x", "theirs/1/snapshots/x"):
        server.client.create_multipart_upload(Bucket=store.settings.bucket, Key=key)
    store.abort_uploads("ours/", CLOCK.now() - timedelta(days=365 * 30))
    assert len(open_uploads(server, store.settings)) == 2
    store.abort_uploads("ours/", CLOCK.now() + timedelta(seconds=1))
    assert open_uploads(server, store.settings) == ["theirs/1/snapshots/x"]


def test_uploads_are_cleared_away_under_a_policy_that_allows_only_the_prefix(moto):
    with proxy(moto) as front:
        front.rule = lambda r: (403, "AccessDenied") if r.command == "GET" and "prefix=ours" not in r.path else None
        store = S3Store(replace(moto.new_bucket(), endpoint=front.endpoint))
        moto.client.create_multipart_upload(Bucket=store.settings.bucket, Key="ours/x")
        store.abort_uploads("ours/", CLOCK.now() + timedelta(seconds=1))
    assert open_uploads(moto, store.settings) == []


@pytest.mark.parametrize(
    ("limit", "named"),
    [
        ("catalog.manifests.MAX_OBJECTS", "more than the -1 snapshots and manifests"),
        ("store.s3.bucket.LISTING_SECONDS", "cannot list .* within"),
        ("catalog.manifests.MAX_BACKUPS", "more than the -2 recent backups"),
        ("catalog.manifests.READING_SECONDS", "cannot read the manifests .* within"),
    ],
)
def test_a_listing_has_limits(minio, monkeypatch, limit, named):
    store = S3Store(minio.new_bucket())
    store.put("root/1/snapshots/x.json", b"")
    monkeypatch.setattr(f"backup.{limit}", -1)
    with pytest.raises(BackupError, match=named):
        Location(store, "root/").catalog()


def test_a_cut_read_is_an_error_that_may_pass(minio):
    with proxy(minio) as front:
        store = S3Store(replace(minio.new_bucket(), endpoint=front.endpoint))
        store.put("key", b"data")
        front.rule = lambda _: "cut"
        with pytest.raises(BackupError, match="cannot read") as caught:
            store.get("key", 4)
        assert caught.type is BackupError


def test_a_cut_download_starts_again_and_no_error_shows_the_signature(minio, tmp_path):
    with proxy(minio) as front:
        store = S3Store(replace(minio.new_bucket(), endpoint=front.endpoint))
        store.put("key", b"data")
        url = store.presign("key")
        front.seen.clear()
        front.rule = lambda _: "cut" if len(front.seen) == 1 else None
        DOWNLOADS.fetch(Link("key", url), tmp_path / "file", 4)
        assert ((tmp_path / "file").read_bytes(), len(front.seen)) == (b"data", 2)
        for key, limit, cause in (("key", 3, "larger than the 3 bytes"), ("other", 4, r"404 NoSuchKey \(The spec")):
            with pytest.raises(BackupRefused, match=cause) as caught:
                DOWNLOADS.fetch(Link(key, store.presign(key)), tmp_path / "file", limit)
            assert "Signature" not in str(caught.value)


def test_an_object_that_the_store_no_longer_finds_is_gone(minio):
    """Google Cloud Storage answers so to a repeated delete. A missing bucket is another matter."""
    with proxy(minio) as front:
        store = S3Store(replace(minio.new_bucket(), endpoint=front.endpoint))
        front.rule = lambda request: (404, "NoSuchKey: The specified key does not exist.")
        assert store.delete("key") == "gone"
        front.rule = lambda request: (404, "NoSuchBucket")
        with pytest.raises(BackupRefused, match="NoSuchBucket"):
            store.delete("key")
