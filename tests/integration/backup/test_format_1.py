"""Whatever release c09aafa could restore from its bucket still restores. The fixture's generate.py has the story."""

import json
from datetime import datetime

import pytest
from aetcd import rpc

from backup.catalog.location import Location
from backup.catalog.resolution import resolve
from backup.catalog.succession import Identity
from backup.errors import BackupRefused
from backup.format.envelope import Keys
from backup.restore.planning import plan_for
from backup.restore.seed import build
from backup.store.s3.bucket import S3Store
from backup.store.s3.downloads import DOWNLOADS
from sandbox.cache import CHECKOUT
from tests.support.etcd import etcd_cluster

FIXTURE = CHECKOUT / "tests/fixtures/format-1-c09aafa"
STORED = json.loads((FIXTURE / "points.json").read_text())
MINOR = "3.6"


def build_point(settings, root, record, point, target):
    """Writes the point's snapshot to `target`, for the cluster with this record. Returns the caveat."""
    location = Location(S3Store(settings), root, Keys.parse((FIXTURE / "identities").read_text()))
    asked_at = datetime.fromisoformat(STORED["askedAt"])
    identity = Identity("uid", record["lineage"], record["epoch"])
    plan = plan_for(resolve(point, location.catalog(), identity, asked_at), location, "id", MINOR, accepts_loss=True)
    build(plan, target, DOWNLOADS)
    return plan.caveat


def points(refused):
    for root, folder in STORED["folders"].items():
        records = {"last": folder["record"], "new": STORED["newCluster"]}
        for entry in folder["points"]:
            if ("refused" in entry) == refused:
                name = f"{root}{entry['point']} as {entry['asker']}"
                yield pytest.param(root, records[entry["asker"]], entry, id=name)


@pytest.fixture(scope="module")
def bucket(minio):
    settings = minio.new_bucket()
    for file in (FIXTURE / "bucket").rglob("*"):
        if file.is_file():
            key = str(file.relative_to(FIXTURE / "bucket"))
            minio.client.put_object(Bucket=settings.bucket, Key=key, Body=file.read_bytes())
    return settings


@pytest.fixture(scope="module")
def states():
    """By the bytes of a snapshot, what etcd serves from it. Many points build the same one."""
    return {}


def state_of(snapshot):
    with etcd_cluster(snapshot.parent, MINOR, snapshot=snapshot) as (member,):
        return {
            "keys": {kv.key.decode(): kv.value.decode() for kv in member.contents()},
            "users": sorted(member.auth.UserList(rpc.AuthUserListRequest()).users),
            "leases": sorted(lease.ID for lease in member.leases.LeaseLeases(rpc.LeaseLeasesRequest()).leases),
        }


@pytest.mark.parametrize(("root", "record", "entry"), list(points(refused=False)))
def test_a_point_gives_what_the_release_gave(bucket, states, tmp_path, root, record, entry):
    snapshot = tmp_path / "snapshot"
    caveat = build_point(bucket, root, record, entry["point"], snapshot)
    content = snapshot.read_bytes()
    if content not in states:
        states[content] = state_of(snapshot)
    assert states[content] == {name: entry[name] for name in ("keys", "users", "leases")}, entry["note"]
    # The release warned of an abandoned history at a name or a time, which mean one state whatever came after.
    assert ("Users, roles" in caveat) == ("Users, roles" in entry["caveat"])


@pytest.mark.parametrize(("root", "record", "entry"), list(points(refused=True)))
def test_a_point_that_the_release_refused_is_refused_or_exact(bucket, tmp_path, root, record, entry):
    try:
        build_point(bucket, root, record, entry["point"], tmp_path / "snapshot")
    except BackupRefused:
        return
    assert state_of(tmp_path / "snapshot")["keys"] == entry["served"]["keys"]
