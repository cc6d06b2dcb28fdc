"""Two real stores as one, where the simulation cannot tell: a store that hangs, large objects, and two CAs."""

import os
from dataclasses import replace

import pytest

from backup.catalog.location import Location
from backup.catalog.seals import put_seal
from backup.errors import BackupError, BackupRefused
from backup.format.timeline import Seal
from backup.restore.plan import Download, RestorePlan
from backup.restore.planning import signed
from backup.store.ledger import Ledger
from backup.store.s3.bucket import PART_SIZE, S3Store
from backup.store.s3.downloads import DOWNLOADS
from backup.store.union import Part, Union
from tests.support.backups import TIMELINE, back_up
from tests.support.s3 import proxy, self_signed

ROOT, FAR_ROOT = "near/main/", "far/away/main/"


@pytest.fixture
def front(minio):
    with proxy(minio) as front:
        yield front


@pytest.fixture
def near(minio, front):
    return S3Store(replace(minio.new_bucket(), endpoint=front.endpoint), ROOT)


@pytest.fixture
def far(minio):
    return S3Store(minio.new_bucket(), FAR_ROOT)


def united(near, far):
    return Union(near, (Part("", near), Part("far", far)), near.settings, Ledger(), patience=0.5)


def test_a_store_that_hangs_is_asked_once_and_is_no_evidence(near, far, front):
    union = united(near, far)
    far.put(f"{FAR_ROOT}a", b"there")
    front.rule = lambda request: "hang"
    assert [entry.key for entry in union.scan(ROOT)] == [f"{ROOT}a"]
    asked = len(front.seen)
    union.put(f"{ROOT}b", b"new")
    assert [union.get(entry.key, 9) for entry in union.scan(ROOT)] == [b"there", b"new"]
    with pytest.raises(BackupError, match="too slow") as caught:
        union.get(f"{ROOT}c", 9)
    assert not isinstance(caught.value, BackupRefused)
    with pytest.raises(BackupError, match="not every store answers"):
        assert Location(union, ROOT).catalog().is_empty
    assert len(front.seen) == asked


def test_a_large_object_is_copied_in_pieces(near, far, front):
    data = os.urandom(PART_SIZE + 1)
    union = united(near, far)
    union.put(f"{ROOT}large", data)
    ranges = []
    front.rule = lambda request: ranges.append(request.headers["Range"])
    union.writing_to("far").copy(union.ledger["far"].owed[0])
    assert far.get(f"{FAR_ROOT}large", len(data)) == data
    assert ranges == [f"bytes=0-{PART_SIZE - 1}", f"bytes={PART_SIZE}-{PART_SIZE}"]


def test_a_plan_takes_each_object_from_a_store_that_has_it(minio, near, far, tmp_path):
    ca = self_signed(tmp_path / "far.pem")
    with proxy(minio, tmp_path / "far.pem") as secure:
        far = replace(far, settings=replace(far.settings, endpoint=f"https://127.0.0.1:{secure.port}", ca=ca))
        near.put(f"{ROOT}snapshots/one", b"near")
        far.put(f"{FAR_ROOT}changes/two", b"far")
        snapshot, segment = Download(key=f"{ROOT}snapshots/one"), Download(key=f"{ROOT}changes/two")
        plan = RestorePlan(id="id", minor="3.6", snapshot=snapshot, segments=(segment,))
        plan = RestorePlan.unpack(signed(plan, Location(united(near, far), ROOT)).pack())
        for download, content in ((plan.snapshot, b"near"), (plan.segments[0], b"far")):
            DOWNLOADS.fetch(plan.link(download), tmp_path / "file", 9)
            assert (tmp_path / "file").read_bytes() == content


def test_a_seal_goes_only_to_a_store_that_has_every_write(near, far, front, member):
    union = united(near, far)
    location = Location(union, ROOT, apart={"": Location(near, ROOT), "far": Location(far, FAR_ROOT)})
    backup = back_up(member, location)
    seal = Seal(time=backup.time, revision=backup.revision, cause="hibernation", backup=backup.name)
    front.rule = lambda request: (403, "AccessDenied") if request.command == "PUT" else None
    with pytest.raises(BackupRefused, match="AccessDenied"):
        put_seal(location, TIMELINE, seal)
    assert not list(far.scan(FAR_ROOT))
    for entry in list(union.ledger["far"].owed):
        union.writing_to("far").copy(entry)
    put_seal(location, TIMELINE, seal)
    assert Location(far, FAR_ROOT).catalog().timelines[TIMELINE].seal == seal


def test_a_mark_is_released_only_if_every_store_answers(near, far, front):
    near.put(f"{ROOT}mark", b"")
    far.put(f"{FAR_ROOT}mark", b"")
    union = united(near, far)
    front.rule = lambda request: (403, "AccessDenied")
    with pytest.raises(BackupRefused):
        union.delete(f"{ROOT}mark")
    front.rule = lambda request: None
    assert union.delete(f"{ROOT}mark") == "gone" and not list(union.scan(ROOT))
