"""The loop that restores keys, on a real API server, etcd and bucket. No Job runs, and nothing collects garbage."""

import json
from unittest.mock import AsyncMock, Mock

import pytest

from backup.restore.keys.run import JobPorts, restore_keys
from backup.store.s3.downloads import DOWNLOADS
from common.api.record import Record
from common.api.status import KeyRestoreStatus, Status
from common.digest import digest
from common.etcd.channels import GRPC
from common.etcd.client import Clients
from common.etcd.endpoint import Access
from common.etcd.target import Target, TargetMember
from common.kube.lease import Lease
from common.kube.report import Owner, report
from common.system import CLOCK
from controllers.backup_schedule import source
from controllers.backup_schedule.jobs.keys import act
from controllers.backup_schedule.jobs.keys.reconcile import LOOP
from controllers.backup_schedule.jobs.runner import Runner
from controllers.runtime.context import Context
from controllers.runtime.settings import Settings
from tests.support.backups import EPOCH, LINEAGE, back_up
from tests.support.etcd import etcd_cluster
from tests.support.jobs import end_job
from tests.support.ports import ports


@pytest.fixture
def apply(kube, create_cluster, location, monkeypatch):
    for module in (act, source):
        monkeypatch.setattr(module, "locator", lambda _: Mock(own=AsyncMock(return_value=location)))

    async def apply(member, request, annotated=True, epoch=EPOCH):
        """An EtcdCluster whose record knows the request."""
        cluster = await create_cluster(backup={"s3": {"bucket": "unused"}})
        if annotated:
            await kube.patch(cluster.raw, {"metadata": {"annotations": {"etcd.aenix.io/restore-keys": request}}})
        record = Record(
            serial=1, epoch=epoch, lineage=LINEAGE, settled=True, handled={"restore-keys": [digest(request)]}
        )
        cluster = await report(
            kube, cluster, Owner("cluster", ("record", "ready")), Status(record=record, ready=True), []
        )
        ctx = Context(
            cluster, LOOP.owner, Settings("me", "image"), ports(kube), Clients(GRPC, CLOCK), Lease(kube, "me", 15), {}
        )
        target = Target((TargetMember("bare", member.endpoint, member.peer_url),), Access())
        ctx.target = AsyncMock(return_value=target)
        return ctx

    return apply


async def passes(ctx, count):
    for _ in range(count):
        await ctx.refresh()
        await LOOP.reconcile(ctx)
    return ctx.cluster.status.restore_keys


async def begin(ctx, request):
    """The record knows the request already, so the loop would not take it."""
    taken = KeyRestoreStatus(request=request, id=digest(request), epoch=EPOCH, phase="Preparing")
    await ctx.report(Status(restore_keys=taken))
    begun = await passes(ctx, 1)
    assert begun.phase == "Restoring", begun.message
    return begun


@pytest.mark.parametrize(("annotated", "epoch"), [(True, EPOCH), (False, EPOCH), (True, "1-other")])
async def test_a_key_restore_whose_cluster_is_made_again_fails_with_its_undo(
    apply, kube, namespace, member, location, annotated, epoch
):
    request = json.dumps({"point": back_up(member, location).name, "prefixes": ["/a/"], "leased": True})
    first = await apply(member, request)
    begun = await begin(first, request)
    secret = await kube.get("Secret", namespace, "main-restore-keys")
    assert [owner["uid"] for owner in secret["metadata"]["ownerReferences"]] == [first.cluster.uid]
    note = await kube.get("Secret", namespace, "main-restore-keys-undo")
    assert "ownerReferences" not in note["metadata"]
    await kube.delete(first.cluster.raw)
    await kube.delete(secret)  # as the garbage collector would

    second = await apply(member, request, annotated, epoch)
    ended = await passes(second, 3)
    assert (ended.phase, ended.request) == ("Failed", request)
    assert "EtcdCluster was deleted" in ended.message
    if epoch == EPOCH:
        assert ended.undo == begun.undo
        assert f"from {begun.undo}, with leased" in ended.message
    else:
        assert not ended.undo
        assert "To undo" not in ended.message
    assert not await kube.list("Secret", namespace, {})
    assert not await kube.list("Job", namespace, {})


async def test_a_quota_in_a_configuration_file_refuses_no_key_restore(apply, location, tmp_path):
    with etcd_cluster(tmp_path / "source", "3.5") as (member,):
        request = json.dumps({"point": back_up(member, location).name, "prefixes": ["/a/"]})
        ctx = await apply(member, request)
        etcd = {"name": "etcd", "command": ["etcd", "--config-file=/config"]}
        ctx.pods = AsyncMock(return_value=[{"metadata": {"name": "bare"}, "spec": {"containers": [etcd]}}])
        await begin(ctx, request)
    assert (await Runner(ctx, "restore-keys", None).load()).target.room is None


async def test_a_key_restore_whose_job_is_lost_runs_again_and_ends(apply, kube, namespace, member, location, tmp_path):
    member.put(b"/a/key", b"wanted")
    request = json.dumps({"point": back_up(member, location).name, "prefixes": ["/a/"]})
    member.delete(b"/a/key")
    ctx = await apply(member, request)
    await begin(ctx, request)
    await end_job(kube, namespace, {"exitCode": 255, "reason": "Unknown"})
    await passes(ctx, 2)
    plan = await Runner(ctx, "restore-keys", None).load()
    assert plan.target.is_retry
    result = await restore_keys(plan, tmp_path, JobPorts(CLOCK, DOWNLOADS, GRPC), lambda _: None)
    await end_job(kube, namespace, {"exitCode": 0, "message": result.dump().decode()})
    ended = await passes(ctx, 2)
    assert (ended.phase, ended.put) == ("Succeeded", 1), ended.message
    assert [kv.value for kv in member.contents()] == [b"wanted"]
    assert not await kube.list("Job", namespace, {})
