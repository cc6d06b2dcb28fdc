"""Today's operator and the release share buckets and plans: a gate may be older, and an upgrade may be taken back."""

import json
import subprocess
import sys

import pytest
from aetcd import rpc

from backup.format.layout import Fork, branch_name
from backup.restore.plan import RestorePlan
from backup.restore.seed import build
from common.units import now
from tests.support.backups import EPOCH, archiving, back_up, plan
from tests.support.releases import RELEASES, files_of

_IN_THE_RELEASE = """
import json, pathlib, sys
from backup.catalog import Location
from backup.envelope import Keys
from backup.plan import Plan
from backup.planning import plan_for
from backup.points import resolve
from backup.s3 import Settings
from backup.seed import build
from backup.store import Store
from common.units import now

bucket, endpoint, credentials, root, identities, todays, target = json.load(sys.stdin)
location = Location(Store(Settings(bucket, endpoint, credentials=tuple(credentials))), root, Keys(tuple(identities)))
own = plan_for(resolve("latest", location.catalog(), location.changes, now()), location, "id", "3.6")
built = [build(plan, pathlib.Path(target)) for plan in (Plan.model_validate_json(todays), own)]
print(json.dumps([own.dump().decode(), *built]))
"""


@pytest.mark.parametrize("release", RELEASES)
def test_both_choose_the_live_branch_and_build_each_others_plans_to_the_same_bytes(release, member, location, tmp_path):
    files, put_back = files_of(release, f"Sharing plans with {release}"), member.copy_volume()
    back_up(member, location, continuous=True)
    with archiving([member], location) as archiver:
        archiver.catch_up(max(member.put(b"lost") for _ in range(9)))
    put_back()
    fork = Fork(time=now(), cause="it was put back")
    member.leases.LeaseGrant(rpc.LeaseGrantRequest(ID=1, TTL=600))
    live = back_up(member, location, epoch=branch_name(EPOCH, fork), fork=fork, continuous=True)
    with archiving([member], location) as archiver:
        archiver.catch_up(last := member.put(b"live"))
        archiver.note()
    todays, s3 = plan(location), location.store.settings
    assert todays.leases

    place = [s3.bucket, s3.endpoint, s3.credentials, location.root, location.keys.identities]
    given = json.dumps([*place, todays.dump().decode(), str(tmp_path / "theirs")])
    said = subprocess.check_output([sys.executable, "-c", _IN_THE_RELEASE], input=given, text=True, cwd=files)
    theirs, *checksums = json.loads(said)
    theirs = RestorePlan.model_validate_json(theirs)
    assert (theirs.backup, theirs.revision) == (live.name, last)
    assert checksums == [build(wanted, tmp_path / "ours").checksum for wanted in (todays, theirs)]
