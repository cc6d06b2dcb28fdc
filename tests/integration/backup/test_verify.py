"""What a restore's Job and the gates do with good, old, foreign and damaged backups."""

import gzip
import hashlib
import io
import subprocess
import sys
import zipfile
from dataclasses import replace

import grpc
import pytest
from aetcd import rpc

from backup.catalog.location import Location
from backup.errors import BackupRefused
from backup.format.envelope import Keys
from backup.restore.login import Login, login_for
from backup.restore.plan import FILE, VerifyResult
from backup.restore.planning import plan_for
from backup.restore.seed import build, fetch_seed
from backup.restore.verify import verify
from backup.store.s3.bucket import S3Store
from backup.store.s3.downloads import DOWNLOADS
from common.etcd.endpoint import Access
from common.gate import Permit
from sandbox.cache import CHECKOUT
from tests.support.backups import archiving, back_up, new_keys, plan, restored
from tests.support.etcd import etcd_cluster
from tests.support.waiting import eventually

FIXTURES = CHECKOUT / "tests/fixtures"
MINORS = ["3.5", "3.6", "3.7"]


def saved(member):
    return b"".join(reply.blob for reply in member.maintenance.Snapshot(rpc.SnapshotRequest()))


def imported(location, data, minor="3.6"):
    location.store.put("import", data)
    return plan_for("import", location, "id", minor)


def test_a_gate_builds_the_bytes_that_the_job_verified(member, location, tmp_path):
    back_up(member, location, continuous=True)
    with archiving([member], location) as archiver:
        archiver.catch_up(member.put(b"key", bytes(2**20)))
    (secret := tmp_path / "secret").mkdir()

    def fetch(checksum, id="id"):
        return fetch_seed(secret, Permit("1", "backup", restore_id=id, checksum=checksum), tmp_path / "seed", DOWNLOADS)

    def mount(**changes):
        (secret / FILE).write_bytes(wanted.model_copy(update=changes).pack())

    wanted = plan(location)
    assert not fetch("")
    mount()
    assert not fetch("")

    subprocess.run([sys.executable, "-m", "agent.prove", secret, tmp_path, tmp_path / "result"], check=True)
    result = VerifyResult.parse((tmp_path / "result").read_bytes(), "it")
    assert (result.plan, result.revision, result.keys) == (wanted.digest, 2, 1)
    assert wanted.size < 2**20 < result.size

    mount(checksum=result.checksum)
    assert not fetch(result.checksum, id="another")
    assert not fetch("of a later plan")
    assert fetch(result.checksum)
    mount(checksum="something else")
    with pytest.raises(BackupRefused, match="has changed since"):
        fetch("something else")
    mount(checksum="without a Job", stand_in="without a Job")
    assert fetch("without a Job")


@pytest.mark.parametrize("minor", MINORS)
def test_the_first_format_restores_for_ever(moto, tmp_path, minor):
    fixture = FIXTURES / "format-1"
    location = Location(S3Store(moto.new_bucket()), "team/main/", Keys.parse((fixture / "identities").read_text()))
    for file in (fixture / "bucket").rglob("*.*"):
        location.store.put(str(file.relative_to(fixture / "bucket")), file.read_bytes())
    with restored(plan(location, "latest", minor), tmp_path / "copy") as copy:
        found = [
            (kv.key, kv.value, kv.create_revision, kv.mod_revision, kv.version, kv.lease) for kv in copy.contents()
        ]
        assert found == [(b"\0\xff", b"leased", 6, 6, 1, 7), (b"kept", b"two", 2, 4, 2, 0)]
        assert copy.leases.LeaseTimeToLive(rpc.LeaseTimeToLiveRequest(ID=7)).grantedTTL == 600


@pytest.mark.parametrize("minor", MINORS)
def test_a_gzipped_snapshot_of_etcd_3_4_is_imported(location, tmp_path, minor):
    result = verify(imported(location, (FIXTURES / "etcd-3.4.23.db.gz").read_bytes(), minor), tmp_path, DOWNLOADS)
    assert (result.error, result.revision, result.keys) == ("", 4, 1)


@pytest.mark.parametrize("source", MINORS)
def test_a_snapshot_loads_into_its_own_minor_and_later_ones(location, tmp_path, source):
    with etcd_cluster(tmp_path / "source", source) as (member,):
        member.put(b"key")
        eventually(lambda: f"clusterVersion{source}".encode() in saved(member))
        data = saved(member)
    for target in MINORS:
        (tmp_path / target).mkdir()
        result = verify(imported(location, data, target), tmp_path / target, DOWNLOADS)
        if target < source:
            assert result.final and f"from etcd {source}, which {target} cannot load" in result.error
        else:
            assert (result.error, result.keys) == ("", 1)


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def test_a_zipped_snapshot_is_imported(member, location, tmp_path):
    member.put(b"key")
    good = saved(member)
    k3s = {"etcd-snapshot-node-1700000000": good}
    rke = {"/etc/kubernetes/name.rkestate": b"{}" * len(good), "/backup/": b"", "/backup/name": good}
    for name, files in (("k3s", k3s), ("rke", rke)):
        (tmp_path / name).mkdir()
        result = verify(imported(location, zipped(files)), tmp_path / name, DOWNLOADS)
        assert (result.error, result.keys, result.caveat) == ("", 1, "")
    cases = [
        (zipped({"a": good, "b": good}), "holds 2 etcd snapshots"),
        (zipped({"a": b"text"}), "holds 0 etcd snapshots"),
        (zipped(k3s)[:-30], "damaged"),
        (zipped({"a": good[:-4096]}), "truncated"),
    ]
    for data, cause in cases:
        result = verify(imported(location, data), tmp_path, DOWNLOADS)
        assert result.final and cause in result.error


@pytest.mark.parametrize("minor", MINORS)
def test_a_copy_of_the_database_file_is_imported_with_a_caveat(location, tmp_path, minor):
    with etcd_cluster(tmp_path / "source", minor) as (member,):
        for number in range(200):
            member.put(b"key-%d" % number, bytes(number * 30))
        saved(member)  # which commits the last batch
    result = verify(imported(location, (member.data_dir / "member/snap/db").read_bytes(), minor), tmp_path, DOWNLOADS)
    assert (result.error, result.keys) == ("", 200)
    assert "no checksum" in result.caveat and "pages" in result.caveat


def test_a_file_without_a_checksum_is_refused_when_pages_are_lost_or_out_of_place(member, location, tmp_path):
    for number in range(200):
        member.put(b"key-%03d" % number, bytes(500))
    whole = saved(member)[:-32]
    pages = [whole[offset : offset + 4096] for offset in range(0, len(whole), 4096)]

    def with_leaf(change):
        return b"".join(change(page) if b"key-100" in page else page for page in pages)

    other = next(page for page in pages if b"key-020" in page)
    cases = [
        whole[:-4096],
        whole[: len(pages) // 2 * 4096],
        whole + b"ten bytes.",
        with_leaf(lambda page: bytes(4096)),
        with_leaf(lambda page: other),
        with_leaf(lambda page: page[:8] + other[8:]),
        with_leaf(lambda page: page[:28] + b"\xff\xff\xff\x00" + page[32:]),
    ]
    for data in cases:
        result = verify(imported(location, data), tmp_path, DOWNLOADS)
        assert result.final and ("truncated" in result.error or "damaged" in result.error)
    described = imported(location, whole).model_copy(update={"sha256": hashlib.sha256(whole).hexdigest()})
    assert "truncated" in verify(described, tmp_path, DOWNLOADS).error


def test_a_bad_object_is_refused_for_good(member, location, tmp_path):
    good = saved(member)
    sealed = location.store.get(location.key(back_up(member, location)), 2**20)
    cases = [
        (b"", "it is empty"),
        (good[:-4096], "truncated"),
        (good[:5000] + bytes([good[5000] ^ 1]) + good[5001:], "checksum"),
        (gzip.compress(good)[:-20], "damaged"),
        (sealed[:-20], "damaged"),
        (b"<html>a login page</html>", "not an etcd snapshot"),
    ]
    for data, cause in cases:
        result = verify(imported(location, data), tmp_path, DOWNLOADS)
        assert result.final and cause in result.error
    assert "404" in verify(plan_for("missing", location, "id", "3.6"), tmp_path, DOWNLOADS).error
    assert "SHA-256 differs" in verify(plan(location).model_copy(update={"sha256": "0"}), tmp_path, DOWNLOADS).error
    assert "more than it may hold" in verify(plan(location).model_copy(update={"size": 10}), tmp_path, DOWNLOADS).error


def test_old_keys_still_decrypt_after_a_rotation(member, location, tmp_path):
    old = back_up(member, location)
    new = new_keys()
    rotated = replace(location, keys=Keys(new.identities + location.keys.identities))
    assert back_up(member, rotated).recipient == new.recipient
    assert build(plan(rotated, old.name), tmp_path / "seed", DOWNLOADS)
    assert build(plan(replace(location, keys=new)), tmp_path / "seed", DOWNLOADS)
    for keys, cause in ((new, "no key in the encryptionSecret"), (Keys(), "no encryptionSecret is set")):
        with pytest.raises(BackupRefused, match=f"needs the age key {old.recipient}"):
            plan(replace(location, keys=keys), old.name)
        result = verify(plan(rotated, old.name).model_copy(update={"identities": keys.identities}), tmp_path, DOWNLOADS)
        assert result.final and cause in result.error


def test_a_damaged_backup_is_never_passed_over_for_an_older_one(member, location):
    older, newest = back_up(member, location), back_up(member, location)
    location.store.put(location.key(newest), b"short")
    with pytest.raises(BackupRefused, match=f"has 5 bytes instead of.*before it is {older.name}"):
        plan(location)
    location.store.put(location.manifest_key(newest), b'{"format": 3}')
    with pytest.raises(BackupRefused, match="has format 3, and this operator reads format 2"):
        plan(location)
    assert plan(location, older.name).backup == older.name


@pytest.mark.parametrize("minor", MINORS)
def test_a_drill_compares_with_the_hash_of_the_source(location, tmp_path, minor):
    with etcd_cluster(tmp_path / "source", minor) as (member,):
        member.compact([member.put(b"key", b"%d" % n) for n in range(5)][2])
        fingerprint = back_up(member, location).fingerprint
    for name, off_by in (("same", 0), ("other", 1)):
        (tmp_path / name).mkdir()
        claimed = fingerprint.model_copy(update={"hash": fingerprint.hash + off_by})
        result = verify(
            plan(location, minor=minor).model_copy(update={"fingerprint": claimed}), tmp_path / name, DOWNLOADS
        )
        assert result.error == ("the restored data differs from what the source had at revision 6" if off_by else "")


@pytest.mark.parametrize("minor", ["3.5", "3.6", "3.7"])
def test_a_drill_passes_for_a_quiet_cluster_that_is_compacted_to_its_last_revision(location, tmp_path, minor):
    with etcd_cluster(tmp_path / "source", minor) as (member,):
        member.compact([member.put(b"key", b"%d" % n) for n in range(5)][-1])
        fingerprint = back_up(member, location).fingerprint
    result = verify(plan(location, minor=minor).model_copy(update={"fingerprint": fingerprint}), tmp_path, DOWNLOADS)
    assert (result.error, result.keys, result.skipped_hash) == ("", 1, True)


def test_a_full_cluster_comes_back_compacted_and_without_its_alarm(location, tmp_path):
    with etcd_cluster(tmp_path / "source", flags=["--quota-backend-bytes=2000000", "--backend-batch-limit=1"]) as (
        member,
    ):
        with pytest.raises(grpc.RpcError, match="database space exceeded"):
            while True:
                member.put(b"key", bytes(100_000))
        back_up(member, location)
        expected = member.contents()
    with restored(plan(location), tmp_path / "copy") as copy:
        assert copy.contents() == expected
        assert copy.put(b"it takes writes")
        assert copy.maintenance.Status(rpc.StatusRequest()).dbSize < 500_000


def test_restored_leases_still_expire(member, location, tmp_path):
    back_up(member, location, continuous=True)
    with archiving([member], location) as archiver:
        lease = member.leases.LeaseGrant(rpc.LeaseGrantRequest(TTL=2)).ID
        archiver.catch_up(revision := member.put(b"key", b"value", lease))
    with restored(plan(location, f"rev:{revision}"), tmp_path / "copy") as copy:
        assert [kv.lease for kv in copy.contents(revision)] == [lease]
        eventually(lambda: not copy.contents())


def test_restored_data_with_authentication_takes_the_login_of_today(member, location, tmp_path):
    member.auth.UserAdd(rpc.AuthUserAddRequest(name="root", password="old"))
    member.auth.RoleAdd(rpc.AuthRoleAddRequest(name="root"))
    member.auth.UserGrantRole(rpc.AuthUserGrantRoleRequest(user="root", role="root"))
    member.auth.AuthEnable(rpc.AuthEnableRequest())
    token = member.auth.Authenticate(rpc.AuthenticateRequest(name="root", password="old")).token
    back_up(member, location, (("token", token),))

    today = login_for(Access(password="new"), "seed")
    with restored(plan(location, login=today), tmp_path / "copy") as copy:
        assert copy.auth.Authenticate(rpc.AuthenticateRequest(name="root", password="new")).token
    logins = [
        (today, ""),
        (Login(user="root"), ""),
        (Login(user="app"), "'app' is not root"),
        (Login(), "has no rootP"),
    ]
    for n, (login, cause) in enumerate(logins):
        (tmp_path / str(n)).mkdir()
        error = verify(plan(location, login=login), tmp_path / str(n), DOWNLOADS).error
        assert cause in error and bool(error) == bool(cause)
