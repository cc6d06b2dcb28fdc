"""The defrag controller's passes, on a real API server and real members. Nothing recounts the disruption budget."""

import asyncio
import os
from contextlib import suppress
from datetime import timedelta
from unittest.mock import AsyncMock

import pytest
from aetcd import rpc

from common.api.record import Record
from common.api.status import DefragStatus, Status
from common.etcd.channels import GRPC
from common.etcd.client import Clients
from common.etcd.endpoint import Access
from common.etcd.errors import EtcdError
from common.etcd.target import Target, TargetMember
from common.kube.errors import KubeError
from common.kube.lease import Lease
from common.kube.report import Owner, report
from common.system import CLOCK
from controllers.defrag_schedule import CONTROLLER
from controllers.runtime import budget
from controllers.runtime.context import Context
from controllers.runtime.settings import Settings
from defrag import calls
from tests.integration.test_defrag_calls import QUOTA, fill
from tests.support.etcd import etcd_cluster
from tests.support.ports import ports
from tests.support.waiting import eventually, until

(LOOP,) = CONTROLLER.loops


class Defrag:
    def __init__(self, kube, cluster, members):
        self.kube = kube
        self.cluster = cluster
        self.ctx = Context(
            cluster, LOOP.owner, Settings("me", "image"), ports(kube), Clients(GRPC, CLOCK), Lease(kube, "me", 15), {}
        )
        targets = (TargetMember(member.name, member.endpoint, member.peer_url) for member in members)
        self.ctx.target = AsyncMock(return_value=Target(tuple(targets), Access()))

    @property
    def condition(self):
        return self.ctx.cluster.condition("DefragReady")

    async def one_pass(self):
        await self.ctx.refresh()
        await LOOP.reconcile(self.ctx)

    async def until(self, holds):
        async with asyncio.timeout(30):
            await self.one_pass()
            while not holds():
                await self.one_pass()

    async def reaches_every_member(self):
        return all(probe.healthy for probe in await self.ctx.probe())

    async def request(self):
        await self.kube.patch(self.cluster.raw, {"metadata": {"annotations": {"etcd.aenix.io/defrag": "now"}}})

    async def add_pod(self, name):
        etcd = {"name": "etcd", "image": "etcd", "args": [f"--quota-backend-bytes={QUOTA}"]}
        metadata = self.cluster.child_metadata(name)
        pod = await self.kube.create(
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [etcd]}}
        )
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        await self.kube.patch(pod, {"status": status}, "status")

    async def add_budget(self, allowed):
        spec = {"minAvailable": 2, "selector": {"matchLabels": self.cluster.selector}}
        metadata = self.cluster.child_metadata("main")
        found = await self.kube.create(
            {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec}
        )
        counts = {"expectedPods": 3, "currentHealthy": 2 + allowed, "desiredHealthy": 2, "disruptionsAllowed": allowed}
        await self.kube.patch(found, {"status": counts | {"observedGeneration": 1}}, "status")

    async def disrupted(self):
        found = await self.kube.get("PodDisruptionBudget", self.cluster.namespace, "main")
        return found["status"].get("disruptedPods", {})

    async def can_evict(self, name):
        with suppress(KubeError):
            await self.kube.evict(await self.kube.get("Pod", self.cluster.namespace, name))
            return True
        return False


@pytest.fixture
def start(kube, create_cluster):
    async def start(members, **spec):
        record = Record(serial=1, epoch="1-a", settled=True)
        cluster = await create_cluster(**spec)
        cluster = await report(kube, cluster, Owner("cluster", ("record",)), Status(record=record), [])
        defrag = Defrag(kube, cluster, members)
        for member in members:
            await defrag.add_pod(member.name)
        return defrag

    return start


@pytest.fixture
def members(tmp_path):
    with etcd_cluster(tmp_path, size=3, flags=[f"--quota-backend-bytes={QUOTA}"]) as found:
        yield found


async def test_a_drain_takes_no_member_during_a_defragmentation(start, members, monkeypatch):
    defrag = await start(members)
    await defrag.add_budget(allowed=1)
    defragment = calls.defragment
    evicted = []

    async def beside_a_drain(*arguments):
        other = next(member.name for member in members if member.name != defrag.ctx.cluster.status.defrag.run.member)
        evicted.append(await defrag.can_evict(other))
        return await defragment(*arguments)

    monkeypatch.setattr(calls, "defragment", beside_a_drain)
    await defrag.request()
    await defrag.one_pass()
    assert evicted == [False]
    assert len(defrag.ctx.cluster.status.defrag.run.done) == 1
    assert not await defrag.disrupted()


async def test_a_long_call_keeps_the_budget_spent_and_one_that_fails_leaves_it_so(start, members, monkeypatch):
    defrag = await start(members)
    await defrag.add_budget(allowed=1)
    monkeypatch.setattr(budget, "_RENEW_AFTER", 0.1)

    async def times_out(*_):
        first = await defrag.disrupted()
        assert first
        async with asyncio.timeout(10):
            while await defrag.disrupted() == first:
                pass
        raise EtcdError("timed out")

    monkeypatch.setattr(calls, "defragment", times_out)
    await defrag.request()
    await defrag.one_pass()
    assert list(await defrag.disrupted()) == [defrag.ctx.cluster.status.defrag.run.member]


async def test_a_request_waits_for_a_spent_budget_and_a_rescue_does_not(start, members):
    defrag = await start(members)
    await defrag.add_budget(allowed=0)
    await defrag.request()
    await defrag.one_pass()
    assert "disruption budget" in defrag.condition.message
    assert not defrag.ctx.cluster.status.defrag.run.done
    fill(members[0])
    await defrag.until(lambda: defrag.condition.reason == "Succeeded")
    assert members[0].put(b"key")


async def test_a_version_that_a_defragmentation_can_corrupt_gets_none_by_schedule(start, tmp_path):
    with etcd_cluster(tmp_path, "v3.5.12", flags=[f"--quota-backend-bytes={QUOTA}"]) as (member,):
        defrag = await start([member], defrag={"schedule": "@daily", "minReclaim": "0"})
        await defrag.ctx.report(DefragStatus(next_time=CLOCK.now() - timedelta(minutes=1)))
        await defrag.one_pass()
        assert "starting defragment" not in member.log.read_text()
        assert (defrag.condition.status, defrag.condition.reason) == ("False", "UnsafeVersion")
        assert "v3.5.23" in defrag.condition.message

        fill(member)
        await defrag.until(lambda: defrag.condition.reason == "Succeeded")
        assert member.put(b"key")
        await defrag.request()
        await defrag.until(lambda: defrag.ctx.cluster.status.defrag.request == "now")
        assert member.log.read_text().count("starting defragment") == 2


@pytest.mark.parametrize("version", ["3.5", "3.6", "3.7"])
async def test_a_full_cluster_is_rescued_while_a_member_is_down_and_again_when_that_returns(start, tmp_path, version):
    with etcd_cluster(tmp_path, version, 3, [f"--quota-backend-bytes={QUOTA}"]) as members:
        defrag = await start(members)
        await defrag.add_budget(allowed=0)
        fill(members[0])
        down = next(member for member in members if not is_leader(member))
        writer = next(member for member in members if member is not down)
        eventually(down.serves)
        down.kill()

        await defrag.until(lambda: f"While {down.name} is not healthy, requests pause" in defrag.condition.message)
        await defrag.until(lambda: defrag.condition.reason == "Succeeded")
        assert down.name not in defrag.condition.message
        for number in range(3):
            writer.put(b"while it was down/%d" % number, os.urandom(100_000))

        # Its file is still full, so the writes that it catches up on make it raise the alarm again.
        down.start()
        eventually(lambda: down.serves() and writer.maintenance.Status(rpc.StatusRequest()).errors)
        # A pass that had not yet reconnected to it would clear the alarm, and leave the rest to the next write.
        await until(defrag.reaches_every_member)
        await defrag.until(lambda: defrag.condition.message.startswith(f"Defragmented {down.name} and"))
        revision = writer.put(b"afterwards")
        assert len(writer.contents(revision)) == 5
        assert all(member.contents(revision) == writer.contents(revision) for member in members)


def is_leader(member):
    status = member.maintenance.Status(rpc.StatusRequest())
    return status.leader == status.header.member_id
