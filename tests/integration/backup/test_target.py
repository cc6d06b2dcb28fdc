"""Backup and defrag need only a target: here an etcd that has no Pod, and that the operator did not bootstrap."""

import logging

import pytest

from backup.catalog.location import Location
from backup.restore.login import login_for
from backup.restore.planning import plan_for
from backup.restore.verify import verify
from backup.store.s3.downloads import DOWNLOADS
from common.api.record import Record
from common.api.status import Status
from common.etcd.channels import GRPC
from common.etcd.client import Clients
from common.etcd.endpoint import Access
from common.etcd.target import Target, TargetMember
from common.kube.lease import Lease
from common.kube.report import Owner, report
from common.system import CLOCK
from controllers import defrag_schedule
from controllers.backup_schedule.snapshots.reconcile import LOOP
from controllers.runtime.context import Context
from controllers.runtime.settings import Settings
from tests.support.backups import EPOCH, LINEAGE
from tests.support.ports import ports
from tests.support.s3 import KEY_ID, SECRET
from tests.support.waiting import until


@pytest.fixture
def run(kube, namespace, create_cluster, member, location):
    class BareContext(Context):
        async def target(self):
            return Target((TargetMember("bare", member.endpoint, member.peer_url),), Access())

    async def run(loop, kind):
        """Runs the loop until it has ended a request of that kind."""
        keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
        metadata, store = {"name": "s3", "namespace": namespace}, location.store.settings
        await kube.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": keys})
        s3 = {"bucket": store.bucket, "endpoint": store.endpoint, "credentialsSecret": "s3"}
        cluster = await create_cluster(backup={"s3": s3})
        record = Record(serial=1, epoch=EPOCH, lineage=LINEAGE, settled=True)
        cluster = await report(kube, cluster, Owner("cluster", ("record",)), Status(record=record), [])
        await kube.patch(cluster.raw, {"metadata": {"annotations": {f"etcd.aenix.io/{kind}": "now"}}})
        ctx = BareContext(
            cluster, loop.owner, Settings("me", "image"), ports(kube), Clients(GRPC, CLOCK), Lease(kube, "me", 15), {}
        )

        async def ended():
            await ctx.refresh()
            await loop.reconcile(ctx)
            return getattr(ctx.cluster.status, kind).request == "now"

        await until(ended)
        return ctx.cluster

    return run


async def test_a_bare_etcd_is_backed_up_and_the_backup_restores(run, member, location, tmp_path):
    revision = member.put(b"key")
    cluster = await run(LOOP, "backup")
    assert (cluster.condition("BackupReady").reason, cluster.status.backup.last_revision) == ("BackedUp", revision)
    plan = plan_for(
        cluster.status.backup.last_key, Location(location.store, ""), "1", "3.6", login_for(Access(), "seed")
    )
    (work := tmp_path / "work").mkdir()
    result = verify(plan, work, DOWNLOADS)
    assert (result.error, result.revision, result.keys) == ("", revision, 1)


async def test_a_bare_etcd_is_defragmented_and_the_debug_log_tells_why(run, caplog):
    with caplog.at_level(logging.DEBUG, "etcd-operator"):
        cluster = await run(defrag_schedule.CONTROLLER.loops[0], "defrag")
    assert cluster.condition("DefragReady").message.startswith("Defragmented bare")
    decisions = [record for record in caplog.records if record.levelno == logging.DEBUG]
    assert [record.message for record in decisions] == ["Decided: TakeTurn.", "Decided: Finish."]
    assert decisions[0].observed["run"] == "Request"
