"""What the ports in backup/store/port.py promise, for every store. To add one, add a line to STORES."""

import os
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial

import pytest

from backup.errors import BackupRefused, OutsidePrefix
from backup.store.opening import open_store
from backup.store.port import FIRST_BYTES, Link
from backup.store.protection import Lock, Protection
from backup.store.s3.downloads import DOWNLOADS
from backup.store.settings import Settings
from common.system import CLOCK
from tests.sim.world.store import FIRST, Stores
from tests.support import aws, azure, s3

ROOT = "etcd/team/main/"
KEY = f"{ROOT}key"
LARGE = os.urandom(17 * 2**20)  # several parts of an upload
PLAIN, LOCKED = Protection(), Protection(lock=Lock("COMPLIANCE", timedelta(hours=1)))


@contextmanager
def on_s3(start, directory):
    def new_store(within, protection):
        locked = bool(protection.lock)
        return open_store(replace(server.new_bucket(lock=locked), protection=protection), within, locked)

    with start(directory) as server:
        yield new_store, DOWNLOADS


@contextmanager
def strict_aws(directory):
    with s3.minio(directory) as minio, aws.aws(minio) as server:
        yield server


@contextmanager
def on_azurite(with_sas, directory):
    def new_store(within, protection):
        if protection.lock:
            pytest.skip("objectLock is only for S3")
        settings = server.new_container()
        if with_sas:
            settings = replace(settings, credentials=(azure.ACCOUNT, "", azure.sas(settings.bucket)))
        return open_store(settings, within, locked=False)

    with azure.azurite(directory) as server:
        yield new_store, DOWNLOADS


@contextmanager
def simulated(_):
    def new_store(within, protection):
        for key in list(bucket.keys):
            bucket.delete(key)
        return stores.open(CLOCK, Settings("backups", FIRST, protection=protection), within)

    stores = Stores(CLOCK)
    bucket = stores[FIRST]
    yield new_store, stores


# Each takes a directory. It yields a function that opens a new, empty store, and the Downloads for its URLs.
STORES = {
    "minio": partial(on_s3, s3.minio),
    "moto": partial(on_s3, lambda _: s3.moto()),
    "seaweedfs": partial(on_s3, s3.seaweedfs),
    "aws": partial(on_s3, strict_aws),
    "azurite": partial(on_azurite, False),
    "azurite-sas": partial(on_azurite, True),
    "simulated": simulated,
}
_LONG = {"seaweedfs", "azurite-sas"}
_NAMES = [pytest.param(name, marks=[pytest.mark.long] if name in _LONG else []) for name in STORES]


@pytest.fixture(scope="module", params=_NAMES)
def ports(request, tmp_path_factory):
    with STORES[request.param](tmp_path_factory.mktemp(request.param)) as ports:
        yield ports


@pytest.fixture
def new_store(ports):
    return partial(ports[0], ROOT)


@pytest.fixture
def downloads(ports):
    return ports[1]


@pytest.fixture(params=[PLAIN, LOCKED], ids=["plain", "locked"])
def store(request, new_store):
    return new_store(request.param)


def keys(store, prefix=ROOT):
    return [entry.key for entry in store.scan(prefix)]


def link(store, key):
    return Link(key, store.presign_all([key])[key], store.settings.ca, store.download_proxy)


@pytest.mark.parametrize("data", [b"", b"x", LARGE], ids=len)
def test_what_was_uploaded_is_read_back_in_every_way(store, downloads, tmp_path, data):
    key = f"{ROOT}é +%"
    with store.upload(key) as write:
        write(data[:1000])
        write(data[1000:])
    assert [(entry.key, entry.size) for entry in store.scan(ROOT)] == [(key, len(data))]
    assert store.get(key, len(data)) == data
    assert store.first_bytes(key) == data[:FIRST_BYTES]
    (tmp_path / "file").write_bytes(b"what an earlier attempt left")
    downloads.fetch(link(store, key), tmp_path / "file", len(data))
    assert (tmp_path / "file").read_bytes() == data


@pytest.mark.parametrize("data", [b"x", LARGE], ids=len)
def test_an_upload_that_does_not_end_well_leaves_no_object(store, data):
    with pytest.raises(KeyError, match="the source"), store.upload(KEY) as write:
        write(data)
        assert keys(store) == []
        raise KeyError("the source")
    assert keys(store) == []


def test_a_range_of_an_object_is_read(store):
    store.put(KEY, b"0123456789")
    assert [store.get_range(KEY, start, 4) for start in (0, 4, 8)] == [b"0123", b"4567", b"89"]


def test_an_entry_tells_when_and_what_was_stored(store):
    store.put(f"{ROOT}a", b"one")
    store.put(f"{ROOT}b", b"two")
    first, second = store.scan(ROOT)
    assert abs(first.modified - store.clock.now()) < timedelta(minutes=5)
    assert first.etag != second.etag


def test_an_object_over_the_limit_is_refused(store, downloads, tmp_path):
    store.put(KEY, b"data")
    with pytest.raises(BackupRefused, match="larger than the 3 bytes"):
        store.get(KEY, 3)
    with pytest.raises(BackupRefused, match="larger than the 3 bytes"):
        downloads.fetch(link(store, KEY), tmp_path / "file", 3)


def test_a_missing_object_is_refused_by_its_key(store, downloads, tmp_path):
    missing = link(store, KEY)
    reads = (
        partial(store.get, KEY, 1),
        partial(store.get_range, KEY, 0, 1),
        partial(store.first_bytes, KEY),
        partial(downloads.fetch, missing, tmp_path / "file", 1),
    )
    for read in reads:
        with pytest.raises(BackupRefused, match=KEY) as caught:
            read()
        assert caught.value.code == "NoSuchKey"
        assert missing.url not in str(caught.value)


@pytest.mark.parametrize("page_size", [2, 1000])
def test_a_listing_has_the_objects_or_the_folders_in_order(store, page_size):
    inside = [f"{ROOT}r/{name}" for name in ("1/x", "1/y +%", "2/x", "3/deep/x", "loose", "é/x")]
    for key in (f"{ROOT}s", *reversed(inside), f"{ROOT}q"):
        store.put(key, b"")
    assert [entry.key for entry in store.scan(f"{ROOT}r/", page_size=page_size)] == inside
    assert list(store.folders(f"{ROOT}r/", page_size=page_size)) == [f"{ROOT}r/{name}/" for name in "123é"]


@pytest.mark.parametrize("page_size", [2, 1000])
def test_a_scan_of_a_flat_folder_starts_anywhere(request, store, page_size):
    if request.node.callspec.params["ports"] == "moto" and store.settings.protection.lock:
        reason = "moto skips a key when a listing of versions starts at one that does not exist"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    inside = [f"{ROOT}r/{name}" for name in ("10", "11 +%", "20", "30", "é")]
    for key in (f"{ROOT}s", *reversed(inside), f"{ROOT}q"):
        store.put(key, b"")
    for after in ("", *(ROOT + name for name in ("a", "r/", "r/1", "r/10", "r/2", "r/é", "s"))):
        found = [entry.key for entry in store.scan(f"{ROOT}r/", after, page_size)]
        assert found == [key for key in inside if key > after], after


def test_a_prefix_may_end_inside_a_name(store):
    for name in ("a", "ab", "b"):
        store.put(ROOT + name, b"")
    assert keys(store, f"{ROOT}a") == [f"{ROOT}a", f"{ROOT}ab"]


def test_a_deleted_object_is_gone_and_may_be_deleted_again(new_store):
    store = new_store(PLAIN)
    store.put(KEY, b"data")
    store.put(f"{KEY}2", b"data")
    assert [store.delete(KEY), store.delete(KEY)] == ["gone", "gone"]
    assert keys(store) == [f"{KEY}2"]


def test_a_locked_object_is_neither_deleted_nor_replaced(new_store, downloads, tmp_path):
    store = new_store(LOCKED)
    store.put(KEY, b"original")
    store.put(KEY, b"put on top")
    assert store.delete(KEY) == "locked"
    downloads.fetch(link(store, KEY), tmp_path / "file", 100)
    assert store.get(KEY, 100) == (tmp_path / "file").read_bytes() == b"original"
    assert [entry.size for entry in store.scan(ROOT)] == [len(b"original")]
    assert list(store.folders("etcd/team/")) == [ROOT]


def test_clearing_away_uploads_spares_objects_and_young_uploads(store):
    store.put(KEY, b"data")
    with store.upload(f"{KEY}2") as write:
        write(LARGE)
        store.abort_uploads(ROOT, store.clock.now() - timedelta(days=365 * 30))  # moto dates every upload in 2010
    store.abort_uploads(ROOT, store.clock.now() + timedelta(hours=1))
    assert keys(store) == [KEY, f"{KEY}2"]


def test_a_store_without_rules_does_not_claim_to_free_anything(store):
    assert not store.frees_hidden(ROOT)


@pytest.mark.parametrize("key", ["etcd/team/other/key", f"{ROOT}../other/key"])
def test_no_key_outside_the_folder_is_touched(store, key):
    def upload():
        with store.upload(key) as write:
            write(b"data")

    calls = (
        upload,
        partial(store.put, key, b""),
        partial(store.get, key, 1),
        partial(store.get_range, key, 0, 1),
        partial(store.first_bytes, key),
        partial(store.delete, key),
        partial(store.presign_all, [KEY, key]),
    )
    for call in calls:
        with pytest.raises(OutsidePrefix):
            call()
    assert keys(store, "etcd/") == []


def test_the_same_store_can_be_confined_to_another_folder(store):
    other = store.confined_to("etcd/other/")
    other.put("etcd/other/key", b"data")
    with pytest.raises(OutsidePrefix):
        other.put(KEY, b"")
    assert store.confined_to("etcd/other/key").get("etcd/other/key", 4) == b"data"
    assert (other.within, other.url(KEY)) == ("etcd/other/", store.url("") + KEY)
    assert other != store
    assert other.confined_to(ROOT) == store


async def test_run_and_each_return_the_results_in_order_or_raise(store, downloads):
    names = [f"{ROOT}{number}" for number in range(10)]
    await store.run(lambda: store.each(lambda key: store.put(key, key.encode()), names))
    for each in (store.each, downloads.each):
        assert each(lambda key: store.get(key, 100).decode(), reversed(names)) == names[::-1]
        with pytest.raises(BackupRefused):
            await store.run(partial(each, lambda key: store.get(key, 100), [*names, KEY]))
