"""After a backup, the controller reads its first bytes the way a restore would."""

import os
import socket
import ssl
import time
from dataclasses import replace
from unittest.mock import Mock

import pytest

from backup.catalog.location import Location
from backup.errors import BackupError, BackupRefused
from backup.format.envelope import AGE_MAGIC, Keys
from backup.restore.download import check_readable
from backup.store.s3.bucket import S3Store
from backup.store.s3.locked import LockedStore
from tests.support.backups import back_up, new_keys
from tests.support.s3 import dripping, proxy, self_signed

KEY = "team/main/snapshot.db.zst.age"
CONTENT = AGE_MAGIC + bytes(1000)


def holding(settings, content=CONTENT, kind=S3Store):
    store = kind(settings, within="team/main/")
    store.put(KEY, content)
    return Location(store, "team/main/")


def is_presigned(request):
    return "X-Amz-Signature" in request.path


@pytest.fixture
def front(minio):
    with proxy(minio) as front:
        yield front


@pytest.fixture
def stored(minio, front):
    return holding(replace(minio.new_bucket(), endpoint=front.endpoint))


@pytest.mark.parametrize("keys", [Keys(), new_keys()], ids=["plain", "encrypted"])
def test_a_real_backup_is_readable(location, member, keys):
    location = replace(location, keys=keys)
    check_readable(location, location.key(back_up(member, location)))


def test_a_check_is_one_small_request_and_loads_no_certificates(stored, front, monkeypatch):
    check_readable(stored, KEY)
    front.seen.clear()
    sizes = []
    front.rule = lambda _: lambda reply: sizes.append(reply.length)
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", Mock(side_effect=AssertionError))
    check_readable(stored, KEY)
    (request,) = front.seen
    assert is_presigned(request) and "Authorization" not in request.headers
    assert sizes == [64]


def test_a_store_that_ignores_the_range_is_not_read_to_the_end(stored, front):
    head = b"HTTP/1.1 200 OK\r\nContent-Length: 8000000000\r\n\r\n" + CONTENT
    with dripping(head) as endless:
        front.rule = lambda r: (307, "", ("Location", endless.endpoint)) if is_presigned(r) else None
        check_readable(stored, KEY)


@pytest.mark.parametrize(
    ("fault", "kind", "named"),
    [
        ((403, "AccessDenied: Query authentication is off"), BackupRefused, r"403 AccessDenied \(Query.*presigned URL"),
        ((404, "NoSuchKey"), BackupRefused, "404 NoSuchKey"),
        ((503, "SlowDown"), BackupError, "503 SlowDown"),
        ((400, "ExpiredToken"), BackupError, "ExpiredToken"),
        ((302, "", ("Location", "ftp://127.0.0.1:0/")), BackupRefused, "not HTTP"),
        ((302, "", ("Location", "http://[")), BackupRefused, "malformed"),
        (b"<html>Please log in</html>", BackupRefused, "not what was stored"),
        (b"", BackupRefused, "not what was stored"),
        ("cut", BackupError, "the connection was cut"),
    ],
)
def test_a_failure_is_named_at_once_and_without_the_signature(stored, front, monkeypatch, fault, kind, named):
    front.rule = lambda request: fault if is_presigned(request) else None
    monkeypatch.setattr(time, "sleep", Mock(side_effect=AssertionError))
    with pytest.raises(BackupError, match=f"{stored.store.url(KEY)}: .*{named}") as caught:
        check_readable(stored, KEY)
    assert caught.type is kind
    assert "X-Amz" not in str(caught.value)
    assert sum(map(is_presigned, front.seen)) == 1


def test_a_store_that_does_not_answer_is_given_up(minio, front):
    location = holding(replace(minio.new_bucket(), endpoint=front.endpoint, timeout=2))
    front.rule = lambda request: "hang" if is_presigned(request) else None
    with pytest.raises(BackupError, match=r"timed out|too slow") as caught:
        check_readable(location, KEY)
    assert caught.type is BackupError


def test_each_cluster_trusts_only_its_own_ca_and_leaves_no_file(minio, tmp_path, monkeypatch):
    ours = self_signed(tmp_path / "ours")
    theirs = self_signed(tmp_path / "theirs")
    with proxy(minio, tmp_path / "ours") as front:
        location = holding(replace(minio.new_bucket(), endpoint=f"127.0.0.1:{front.port}", ca=ours))
        url = location.store.presign(KEY)
        scratch = tmp_path / "scratch"
        scratch.mkdir()
        monkeypatch.setattr("tempfile.tempdir", str(scratch))
        check_readable(location, KEY)
        monkeypatch.setattr(S3Store, "presign", lambda *_: url)  # or the S3 client would be the first to fail
        for ca in (theirs, ""):
            store = S3Store(replace(location.store.settings, ca=ca))
            with pytest.raises(BackupError, match=r"CERTIFICATE_VERIFY_FAILED.*caSecret"):
                check_readable(replace(location, store=store), KEY)
    assert not list(scratch.iterdir())


def test_the_proxy_is_the_one_that_a_plan_names(minio, front, monkeypatch):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **options: resolve("127.0.0.1", *rest, **options))
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("http_proxy", front.endpoint)
    location = holding(replace(minio.new_bucket(), endpoint=minio.endpoint.replace("127.0.0.1", "store.test")))
    check_readable(location, KEY)
    assert sum(map(is_presigned, front.seen)) == 1
    # A plan names no proxy that needs TLS, so a restore goes directly.
    monkeypatch.setenv("http_proxy", front.endpoint.replace("http", "https"))
    check_readable(location, KEY)
    assert sum(map(is_presigned, front.seen)) == 1


def test_under_object_lock_the_original_version_is_read(minio):
    location = holding(minio.new_bucket(lock=True), kind=LockedStore)
    location.store.put(KEY, b"put on top")
    check_readable(location, KEY)
