"""A restore's Secret and Job on a real API server, where a tenant edits or deletes them. The test is the kubelet."""

import base64
import gzip
import hashlib
import json
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import AsyncMock

import pytest
from aetcd import rpc

from backup.restore.plan import FILE, Download, RestorePlan
from backup.restore.verify import verify
from backup.store.s3.downloads import DOWNLOADS
from common.api.cluster import Cluster
from common.api.names import MADE_FOR
from common.etcd.endpoint import Access
from common.etcd.target import Target
from common.kube.credentials import Credentials
from common.kube.quantity import parse_quantity
from common.system import CLOCK
from common.units import timestamp
from controllers.backup_schedule.jobs.drill import reconcile as drill
from controllers.backup_schedule.jobs.restore import reconcile as restore
from controllers.backup_schedule.jobs.runner import Runner
from controllers.backup_schedule.pacing import drill_slot
from controllers.runtime.context import Context
from controllers.runtime.settings import Settings
from tests.support.backups import EPOCH, LINEAGE, archiving, back_up
from tests.support.jobs import end_job
from tests.support.ports import ports
from tests.support.s3 import KEY_ID, SECRET
from tests.support.waiting import eventually


class Restore:
    """One request, as the backup controller sees it."""

    def __init__(self, kube, cluster):
        self.kube, self.cluster, self.record = kube, cluster, {"serial": 1, "epoch": EPOCH, "lineage": LINEAGE}

    def request(self, point, bootstrap=False):
        self.record["restore"] = {"id": "id", "point": point, "phase": "Preparing", "skipSafetyBackup": True}
        if bootstrap:
            self.record |= {"epoch": "", "restore": self.record["restore"] | {"bootstrap": True}}

    def begin(self, answer):
        verified = {key: answer[key] for key in ("backup", "revision", "time", "lineage", "checksum") if key in answer}
        self.record["restore"] |= verified | {"phase": "Restoring"}
        self.record["swap"] = {"epoch": "2-b", "source": "backup", "since": timestamp(CLOCK.now())}

    async def one_pass(self):
        cluster = Cluster(self.cluster.raw | {"status": {"record": self.record}})
        ctx = Context(cluster, restore.LOOP.owner, Settings("me", "image"), ports(self.kube), None, None, {})
        ctx.report, ctx.event = AsyncMock(), AsyncMock()
        ctx.target = AsyncMock(return_value=Target((), Access(password="today's")))
        ctx.credentials = AsyncMock(return_value=Credentials(password="today's"))
        await restore.reconcile(ctx)
        return ctx.report.await_args.args if ctx.report.await_args else (None, None)

    async def verified(self):
        """Runs the Job, and returns the answer and the condition."""
        await self.one_pass()
        await self.run_job(await self.plan())
        patch, condition = (*await self.one_pass(), None)[:2]
        return patch and patch.dump().get("prepared"), condition

    async def run_job(self, plan):
        with tempfile.TemporaryDirectory() as work:
            result = verify(plan, Path(work), DOWNLOADS)
        await end_job(self.kube, self.cluster.namespace, {"exitCode": 0, "message": result.dump().decode()})

    async def secret(self):
        return await self.kube.get("Secret", self.cluster.namespace, "main-restore")

    async def plan(self):
        return RestorePlan.unpack(base64.b64decode((await self.secret())["data"][FILE]))

    async def edit(self, annotations=None, **changes):
        secret, packed = await self.secret(), (await self.plan()).model_copy(update=changes).pack()
        secret["metadata"]["annotations"] = annotations or secret["metadata"]["annotations"]
        await self.kube.update(secret | {"data": {FILE: base64.b64encode(packed).decode()}})


@pytest.fixture
def place(location, namespace):
    return type(location)(location.store, f"{namespace}/main/")


@pytest.fixture
async def run(kube, namespace, create_cluster, place):
    keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
    metadata = {"name": "s3", "namespace": namespace}
    await kube.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": keys})
    s3 = {"bucket": place.store.settings.bucket, "endpoint": place.store.settings.endpoint, "credentialsSecret": "s3"}
    env = {"name": "LIMIT", "valueFrom": {"resourceFieldRef": {"containerName": "gate", "resource": "limits.memory"}}}
    gate = {"name": "gate", "env": [env], "resources": {"limits": {"memory": "64Mi"}}}
    spec = {"backup": {"s3": s3}, "bootstrap": {"restore": {"point": "latest"}}}
    return Restore(kube, await create_cluster(podTemplate={"spec": {"initContainers": [gate]}}, **spec))


async def test_the_plan_goes_with_its_cluster_or_when_the_restore_has_ended(run, member, place):
    back_up(member, place)
    run.request("latest")
    await run.one_pass()
    assert [owner["uid"] for owner in (await run.secret())["metadata"]["ownerReferences"]] == [run.cluster.uid]
    run.record["restore"]["phase"] = "Failed"
    await run.one_pass()
    assert not await run.secret()


@pytest.mark.parametrize("bootstrap", [False, True])
async def test_a_lost_plan_is_made_anew_for_the_same_point_although_the_bucket_has_moved_on(
    run, member, place, bootstrap
):
    back_up(member, place, continuous=True)
    with archiving([member], place) as archiver:
        archiver.catch_up(wanted := member.put(b"wanted"))
        run.request("latest", bootstrap=True)
        answer, _ = await run.verified()
        eventually(
            lambda: timestamp(CLOCK.now()) > answer["time"]
        )  # the record has whole seconds, and a real Job takes one
        back_up(member, place, continuous=True, reason="safety")
        archiver.catch_up(member.put(b"later"))
    back_up(member, place, continuous=True)
    first = await run.plan()
    run.request("latest", bootstrap)
    run.begin(answer)
    await run.kube.delete(await run.secret())
    await run.verified()
    again = await run.plan()
    assert (again.revision, again.checksum) == (wanted, first.checksum) and first.checksum
    assert not await run.kube.list("Job", run.cluster.namespace)


async def test_a_job_asks_for_the_disk_that_its_backup_needs_where_a_namespace_has_a_small_default(run, member, place):
    default = {"type": "Container", "default": {"ephemeral-storage": "1Mi"}}
    metadata = {"name": "small", "namespace": run.cluster.namespace}
    limit_range = {"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": {"limits": [default]}}
    await run.kube.request("POST", f"/api/v1/namespaces/{run.cluster.namespace}/limitranges", limit_range)
    for number in range(3):
        member.put(b"key/%d" % number, bytes(2**20))
    backup = back_up(member, place)
    run.request("latest")
    await run.verified()
    (pod,) = await run.kube.list("Pod", run.cluster.namespace)
    resources = pod["spec"]["containers"][0]["resources"]
    asked, limit = (parse_quantity(resources[part]["ephemeral-storage"]) for part in ("requests", "limits"))
    assert 2 * backup.size < asked <= limit


async def test_a_plan_made_anew_gives_root_the_same_hash(run, member, place):
    member.auth.UserAdd(rpc.AuthUserAddRequest(name="root", password="old"))
    member.auth.RoleAdd(rpc.AuthRoleAddRequest(name="root"))
    member.auth.UserGrantRole(rpc.AuthUserGrantRoleRequest(user="root", role="root"))
    member.auth.AuthEnable(rpc.AuthEnableRequest())
    token = member.auth.Authenticate(rpc.AuthenticateRequest(name="root", password="old")).token
    run.request(back_up(member, place, (("token", token),)).name)
    answer, _ = await run.verified()
    first = await run.plan()
    run.begin(answer)
    await run.edit(checksum="edited")
    await run.verified()
    assert (await run.plan()).checksum == first.checksum


async def test_a_plan_that_gives_other_bytes_waits_until_every_gate_starts_again(run, member, place):
    run.request(back_up(member, place).name)
    run.begin((await run.verified())[0] | {"checksum": "what the gates have built"})
    await run.kube.delete(await run.secret())
    answer, _ = await run.verified()
    assert not (await run.plan()).checksum
    run.record["restore"]["checksum"] = answer["checksum"]
    await run.one_pass()
    assert (await run.plan()).checksum == answer["checksum"]


async def test_an_import_that_has_changed_is_not_given_to_the_gates(run, member, place):
    def save():
        place.store.put("import", b"".join(reply.blob for reply in member.maintenance.Snapshot(rpc.SnapshotRequest())))

    save()
    run.request(place.store.url("import"))
    run.begin((await run.verified())[0])
    member.put(b"later")
    save()
    await run.kube.delete(await run.secret())
    answer, condition = await run.verified()
    assert not answer and "revision 2" in condition.message and not (await run.plan()).checksum


@pytest.mark.parametrize("annotations", [None, {MADE_FOR: "main"}])
async def test_an_edited_plan_is_made_anew_and_its_key_is_not_signed(run, member, place, annotations):
    key = place.key(back_up(member, place))
    run.request("latest")
    await run.verified()
    await run.edit(annotations, snapshot=Download(key="victim/main/1/snapshots/x.db.zst"), signed=0)
    await run.one_pass()
    assert (await run.plan()).snapshot.key == key


async def test_a_plan_that_the_last_release_saved_is_kept_for_the_gates_that_build_from_it(run, member, place):
    back_up(member, place)
    run.request("latest")
    run.begin((await run.verified())[0])
    plan = await run.plan()
    fields = json.loads(plan.dump())
    same = ("format", "id", "minor", "snapshot", "size", "sha256", "revision", "login", "backup", "time", "proven")
    earlier = {name: fields[name] for name in same} | {"signed": 1, "lineage": LINEAGE}
    packed = gzip.compress(json.dumps(earlier).encode())
    secret = await run.secret()
    secret["metadata"]["annotations"]["etcd.aenix.io/plan-checksum"] = hashlib.sha256(packed).hexdigest()
    await run.kube.update(secret | {"data": {FILE: base64.b64encode(packed).decode()}})
    _, condition = await run.one_pass()
    kept = await run.plan()
    assert (kept.checksum, kept.snapshot.key, condition.reason) == (plan.checksum, plan.snapshot.key, "Proven")
    assert kept.signed > 1
    assert not await run.kube.list("Job", run.cluster.namespace)


async def test_a_drill_outlives_the_loss_of_its_pod_and_leaves_nothing_behind(run, member, place):
    kube = run.kube
    await kube.patch(run.cluster.raw, {"spec": {"backup": {"drill": {"schedule": "@daily"}}}})
    due = {"lastName": back_up(member, place).name, "nextDrillTime": "2020-01-01T00:00:00Z"}
    await kube.patch(run.cluster.raw, {"status": {"record": run.record, "backup": due}}, "status")
    settings = Settings("me", "image", max_backups=1)
    ctx = Context(run.cluster, drill.LOOP.owner, settings, ports(kube), None, None, {})
    ctx.target = AsyncMock(return_value=Target((), Access(password="today's")))
    neighbour = drill_slot(replace(ctx, cluster=Cluster({"metadata": {"namespace": "other", "uid": "2"}})))

    async def jobs_after_a_pass():
        await ctx.refresh()
        await drill.reconcile(ctx)
        return [job["metadata"]["uid"] for job in await kube.list("Job", run.cluster.namespace)]

    (first,) = await jobs_after_a_pass()
    assert not neighbour.is_available
    await end_job(kube, run.cluster.namespace, {"exitCode": 255, "reason": "Unknown"})
    assert not await jobs_after_a_pass()
    (second,) = await jobs_after_a_pass()
    assert second != first
    await run.run_job(await Runner(ctx, "drill", None).load())
    assert not await jobs_after_a_pass()
    assert ctx.cluster.condition("BackupVerified").reason == "DrillPassed"
    assert neighbour.is_available
    assert not await kube.get("Secret", run.cluster.namespace, "main-drill")
