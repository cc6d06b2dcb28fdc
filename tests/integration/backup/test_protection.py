"""A backup's way to its restore on each store, and what Object Lock and a store's encryption add."""

import os
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import pytest
from botocore.exceptions import ClientError

from backup.catalog.location import Location
from backup.catalog.retention import Policy, prune
from backup.errors import BackupRefused
from backup.format.timeline import HEADER
from backup.store.protection import Lock, Protection
from backup.store.s3.bucket import PART_SIZE, S3Store
from backup.store.s3.locked import LockedStore
from common.api.spec import Retention
from common.system import CLOCK
from tests.support.backup_loop import BackupLoop
from tests.support.backups import TIMELINE, WRITER, archiving, back_up, new_keys, plan, restored
from tests.support.s3 import KMS_KEY
from tests.support.waiting import eventually

ROOT, HOUR = "etcd/team/main/", Lock("COMPLIANCE", timedelta(hours=1))
KMS, ONLY_THE_LAST = Protection("aws:kms", KMS_KEY), Policy(Retention(keep_last=1))


def place(settings, protection=None):
    protection = protection or Protection()
    kind = LockedStore if protection.lock else S3Store
    return Location(kind(replace(settings, protection=protection), ROOT), ROOT, new_keys())


def history(member, location):
    """A backup of one part, a change log, and a backup of several parts. Returns what each point holds."""
    member.put(b"small", b"value")
    points = {back_up(member, location, continuous=True).name: member.contents()}
    with archiving([member], location) as archiver:
        for number in range(3):
            archiver.catch_up(revision := member.put(b"logged", b"%d" % number))
            points[f"rev:{revision}"] = member.contents()
    for number in range(9):
        member.put(b"large/%d" % number, os.urandom(2**20))
    large = back_up(member, location)
    assert large.stored_size > PART_SIZE
    return points | dict.fromkeys((large.name, "latest"), member.contents())


def assert_restores(location, points, directory):
    for number, (point, contents) in enumerate(points.items()):
        with restored(plan(location, point), directory / str(number)) as copy:
            assert copy.contents() == contents, point


def versions(server, location):
    found = server.client.list_object_versions(Bucket=location.store.settings.bucket)
    return found.get("Versions", []) + found.get("DeleteMarkers", [])


def some(points):
    """The point in the middle of the log, and the newest."""
    return dict([list(points.items())[2], points.popitem()])


@pytest.mark.parametrize("name", ["minio", "moto", pytest.param("seaweedfs", marks=pytest.mark.long), "aws"])
def test_backups_are_listed_restored_and_pruned(request, name, member, tmp_path):
    location = place(request.getfixturevalue(name).new_bucket())
    assert_restores(location, some(history(member, location)), tmp_path)
    location.store.abort_uploads(ROOT, CLOCK.now())
    left, _, outcomes = prune(location.catalog(), WRITER, ONLY_THE_LAST, CLOCK.now())
    (kept,) = left.backups
    keys = [entry.key for entry in location.store.scan(ROOT)]
    assert keys == [location.key(kept), location.manifest_key(kept), f"{ROOT}{TIMELINE}/{HEADER}"]
    assert outcomes == {"gone"}


def test_a_bucket_with_a_default_retention_takes_backups(aws, member, tmp_path):
    location = place(aws.new_bucket(lock=True))
    rule = {"ObjectLockEnabled": "Enabled", "Rule": {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}}
    aws.client.put_object_lock_configuration(Bucket=location.store.settings.bucket, ObjectLockConfiguration=rule)
    assert_restores(location, some(history(member, location)), tmp_path)


def test_a_bucket_that_demands_encryption_gets_it_with_the_documented_policy(aws, member, tmp_path):
    aws.demands_encryption, settings = True, aws.new_bucket(lock=True)
    with pytest.raises(BackupRefused, match=r"403 AccessDenied \(Access Denied\); .*s3\.serverSideEncryption"):
        back_up(member, place(settings))
    location = place(settings, replace(KMS, lock=HOUR))
    assert_restores(location, some(history(member, location)), tmp_path)
    for entry in location.store.scan(ROOT):
        head = aws.client.head_object(Bucket=settings.bucket, Key=entry.key)
        assert head["SSEKMSKeyId"].endswith(KMS_KEY) and head["ObjectLockMode"] == "COMPLIANCE"
    del aws.statements["Encryption"]
    with pytest.raises(BackupRefused, match="403"):
        back_up(member, location)


@pytest.mark.parametrize(
    ("protection", "named"),
    [
        (Protection(lock=HOUR), r"\(Bucket is missing ObjectLockConfiguration\); check s3\.objectLock"),
        (Protection("aws:kms", "no-such-key"), r"\(.*key.*\); check .*s3\.kmsKeyID"),
    ],
)
def test_a_setting_that_the_store_refuses_is_named_with_the_message_of_the_store(minio, protection, named):
    with pytest.raises(BackupRefused, match=named):
        place(minio.new_bucket(), protection).store.put(f"{ROOT}key", b"")


@pytest.mark.parametrize("name", ["minio", pytest.param("seaweedfs", marks=pytest.mark.long)])
def test_whoever_has_the_keys_and_deletes_everything_destroys_nothing(request, name, member, tmp_path):
    server = request.getfixturevalue(name)
    location = place(server.new_bucket(lock=True), Protection(lock=HOUR))
    points, before, bucket = history(member, location), location.catalog().backups, location.store.settings.bucket
    entries = list(location.store.scan(ROOT))
    for version in versions(server, location):
        where = {"Bucket": bucket, "Key": version["Key"]}
        with suppress(ClientError):
            server.client.delete_object(**where, VersionId=version["VersionId"], BypassGovernanceRetention=True)
        server.client.put_object(**where, Body=b"ransom")
        server.client.delete_object(**where)
    assert not list(S3Store(location.store.settings).scan(ROOT))
    assert location.catalog().backups == before
    assert [list(location.store.scan(ROOT, page_size=size)) for size in (1, 2)] == [entries, entries]
    assert list(location.store.scan(ROOT, entries[1].key)) == entries[2:]
    assert_restores(location, points, tmp_path)


@pytest.mark.parametrize("name", ["minio", "aws"])
def test_retention_waits_for_a_lock_and_then_frees_every_version(request, name, member):
    server = request.getfixturevalue(name)
    settings = server.new_bucket(lock=True)
    location = place(settings, Protection(lock=replace(HOUR, mode="GOVERNANCE")))
    first, last = (back_up(member, location) for _ in range(2))
    server.client.delete_object(Bucket=settings.bucket, Key=location.key(first))
    assert prune(location.catalog(), WRITER, ONLY_THE_LAST, CLOCK.now())[1:] == (False, set())
    later = CLOCK.now() + timedelta(hours=2)  # by the operator's clock alone
    assert prune(location.catalog(), WRITER, ONLY_THE_LAST, later)[1:] == (False, {"locked"})
    assert location.catalog().backups == (first, last)

    soon = {"Mode": "GOVERNANCE", "RetainUntilDate": CLOCK.now() + timedelta(seconds=3)}
    for version in (version for version in versions(server, location) if "Size" in version):
        where = {"Bucket": settings.bucket, "Key": version["Key"], "VersionId": version["VersionId"]}
        server.client.put_object_retention(**where, Retention=soon, BypassGovernanceRetention=True)
    eventually(lambda: CLOCK.now() > soon["RetainUntilDate"])
    assert prune(location.catalog(), WRITER, ONLY_THE_LAST, later).outcomes == {"gone"}
    assert {version["Key"] for version in versions(server, location)} == {
        location.key(last),
        location.manifest_key(last),
        f"{ROOT}{TIMELINE}/{HEADER}",
    }


def test_a_missing_permission_is_not_taken_for_a_lock(aws):
    settings = aws.new_bucket(lock=True)
    place(settings).store.put(key := f"{ROOT}unlocked", b"")
    aws.statements["LockedObjects"]["Action"].remove("s3:DeleteObjectVersion")
    with pytest.raises(BackupRefused, match="cannot delete"):
        place(settings, Protection(lock=HOUR)).store.delete(key)


async def test_a_versioned_bucket_is_named_until_it_has_the_lifecycle_rule(minio, member, monkeypatch):
    location = place(minio.new_bucket())
    bucket, loop = location.store.settings.bucket, BackupLoop(monkeypatch, [member], location, continuous=False)
    loop.raw["spec"]["backup"]["retention"] = {"keepLast": 1}

    async def is_named():
        await loop.back_up()
        assert loop.condition.holds
        return f"lifecycle rule for {ROOT} with NoncurrentVersionExpiration" in loop.condition.message

    assert [await is_named(), await is_named()] == [False, False]
    minio.client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    assert await is_named()
    for prefix, named in (("other/", True), ("etcd/", False)):
        rule = {"Status": "Enabled", "Filter": {"Prefix": prefix}, "NoncurrentVersionExpiration": {"NoncurrentDays": 1}}
        minio.client.put_bucket_lifecycle_configuration(Bucket=bucket, LifecycleConfiguration={"Rules": [rule]})
        assert await is_named() == named
