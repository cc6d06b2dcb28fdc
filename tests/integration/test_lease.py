"""The maintenance Lease, on a real API server."""

import asyncio
import json
import time
from contextlib import suppress

import pytest

from common.kube.lease import QUEUE, Lease, LeaseBusy, LeaseLost, Priority
from tests.support.waiting import until

SECONDS = 3


@pytest.fixture
async def metadata(create_cluster):
    cluster = await create_cluster()
    return cluster.child_metadata(cluster.lease_name)


@pytest.fixture
def read(kube, metadata):
    return lambda: kube.get("Lease", metadata["namespace"], metadata["name"])


async def refusal(lease, metadata, operation="work", priority=Priority.ROUTINE):
    """Why the Lease cannot be had, or "" after having had it."""
    try:
        async with lease.hold(metadata, operation, priority):
            return ""
    except LeaseBusy as busy:
        return str(busy)


async def take(lease, metadata):
    async def taken():
        return not await refusal(lease, metadata)

    await until(taken)


async def test_whoever_waits_is_told_for_whom(kube, metadata):
    async with Lease(kube, "backup").hold(metadata, "snapshot"):
        assert await refusal(Lease(kube, "defrag"), metadata) == "waiting for snapshot by backup"
    assert await refusal(Lease(kube, "defrag"), metadata) == ""


async def test_urgent_work_comes_first_and_the_rest_in_order_of_arrival(kube, metadata):
    holder, first, second, urgent = (Lease(kube, name, 600) for name in ("holder", "first", "second", "urgent"))
    async with holder.hold(metadata, "work"):
        await refusal(first, metadata)
        await refusal(second, metadata)
        await refusal(urgent, metadata, "rescue", Priority.URGENT)

    assert await refusal(second, metadata) == "waiting for rescue by urgent"
    assert await refusal(urgent, metadata, "rescue", Priority.URGENT) == ""
    assert await refusal(holder, metadata) == "waiting for work by first"
    assert await refusal(second, metadata) == "waiting for work by first"
    assert [await refusal(lease, metadata) for lease in (first, second, holder)] == ["", "", ""]


async def test_work_that_turns_urgent_moves_up_at_once(kube, metadata):
    first, second = Lease(kube, "first", 600), Lease(kube, "second", 600)
    async with Lease(kube, "holder").hold(metadata, "work"):
        await refusal(first, metadata)
        await refusal(second, metadata)
        await refusal(second, metadata, "rescue", Priority.URGENT)
    assert await refusal(first, metadata) == "waiting for rescue by second"


async def test_contenders_never_overlap_and_the_greedy_starve_nobody(kube, metadata):
    inside, turns = [], []

    async def contend(name, pause):
        lease = Lease(kube, name)
        while min(turns.count(other) for other in "abc") < 3:
            with suppress(LeaseBusy):
                async with lease.hold(metadata, "work"):
                    inside.append(name)
                    await kube.list("Lease", metadata["namespace"])
                    assert inside == [name]
                    turns.append(inside.pop())
            await asyncio.sleep(pause)
        await lease.leave_queue()

    async with asyncio.timeout(60):  # it ends only once each has had three turns
        await asyncio.gather(contend("a", 0), contend("b", 0), contend("c", 0.2))


async def test_a_place_is_given_up_or_lapses(kube, metadata):
    polite, dead, last = Lease(kube, "polite", 600), Lease(kube, "dead", SECONDS), Lease(kube, "last", 600)
    async with Lease(kube, "holder").hold(metadata, "work"):
        await refusal(polite, metadata)
        await refusal(dead, metadata)
    await polite.leave_queue()
    assert await refusal(last, metadata) == "waiting for work by dead"
    await take(last, metadata)


async def test_a_snapshot_gives_way_to_urgent_work(kube, metadata):
    rescue = Lease(kube, "defrag", SECONDS)
    backup = Lease(kube, "backup", SECONDS)
    with pytest.raises(LeaseLost, match="gave way to rescue"):
        async with asyncio.timeout(30), backup.hold(metadata, "snapshot", yields_to=Priority.URGENT):
            await refusal(rescue, metadata, "rescue", Priority.URGENT)
            await asyncio.Future()
    assert await refusal(rescue, metadata, "rescue", Priority.URGENT) == ""


@pytest.mark.parametrize(("yields_to", "priority"), [(None, Priority.URGENT), (Priority.URGENT, Priority.ROUTINE)])
async def test_otherwise_a_living_holder_keeps_it_past_its_duration(kube, metadata, read, yields_to, priority):
    holder, other, renewals = Lease(kube, "holder", SECONDS), Lease(kube, "other", SECONDS), set()

    async def outlived():
        assert await refusal(other, metadata, priority=priority) == "waiting for work by holder"
        renewals.add((await read())["spec"]["renewTime"])
        return len(renewals) > 8

    async with holder.hold(metadata, "work", yields_to=yields_to):
        await until(outlived)
        holder.check()


async def test_a_dead_holder_is_waited_out_whatever_its_clock_said(kube, metadata):
    spec = {"holderIdentity": "dead", "leaseDurationSeconds": 1, "renewTime": "2999-01-01T00:00:00.000000Z"}
    await kube.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})
    heir = Lease(kube, "heir")
    assert await refusal(heir, metadata) == "waiting for work by dead"
    await take(heir, metadata)


async def test_a_frozen_holder_wakes_to_write_nothing_and_to_release_nothing(kube, metadata, read, apiserver):
    frozen = Lease(kube, "frozen", 1)
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "harm", "namespace": metadata["namespace"]}}
    with pytest.raises(LeaseLost):
        async with frozen.hold(metadata, "work"):
            time.sleep(1)  # the freeze: no timer and no renewal runs
            takeover = '{"spec": {"holderIdentity": "heir"}}'
            apiserver.kubectl("patch", "lease", metadata["name"], "-n", metadata["namespace"], "-p", takeover)
            await kube.guarded(frozen.check).create(body)
    assert await kube.get("ConfigMap", metadata["namespace"], "harm") is None
    assert (await read())["spec"]["holderIdentity"] == "heir"


async def test_a_holder_stops_when_the_lease_is_deleted(kube, metadata, read):
    with pytest.raises(LeaseLost, match="taken away"):
        async with asyncio.timeout(30), Lease(kube, "holder", SECONDS).hold(metadata, "work"):
            await kube.delete(await read())
            await asyncio.Future()


async def test_a_garbled_queue_blocks_nobody(kube, metadata, read):
    await take(Lease(kube, "first"), metadata)
    await kube.patch(await read(), {"metadata": {"annotations": {QUEUE: "[oops"}}})
    assert await refusal(Lease(kube, "second"), metadata) == ""


async def test_a_unrelated_clusters_lease_is_left_alone(kube, metadata, read):
    own = {"name": metadata["name"], "namespace": metadata["namespace"]}
    theirs = await kube.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": own})
    assert "not made by this operator" in await refusal(Lease(kube, "ours"), metadata)
    assert await read() == theirs


PLACE = {"since": 0, "priority": 1, "operation": "work"}


@pytest.mark.parametrize(
    "change",
    [{"priority": "high"}, {"since": None}, {"operation": ...}, {"until": 1e300}, {"since": float("nan")}, "deep"],
)
async def test_a_place_that_was_written_by_hand_blocks_nobody(kube, metadata, read, change):
    await take(Lease(kube, "first"), metadata)
    place = {} if change == "deep" else PLACE | {"until": time.time() + 600} | change
    place = json.dumps({key: value for key, value in place.items() if value is not ...}) if place else "[" * 50_000
    await kube.patch(await read(), {"metadata": {"annotations": {QUEUE: f'{{"first": {place}, "second": {place}}}'}}})
    assert await refusal(Lease(kube, "second"), metadata) == ""


async def test_whom_we_wait_for_is_said_briefly(kube, metadata, read):
    await take(Lease(kube, "first"), metadata)
    await kube.patch(await read(), {"spec": {"holderIdentity": "x" * 100_000}})
    assert 0 < len(await refusal(Lease(kube, "second"), metadata)) < 1000


async def test_a_lease_that_never_stops_changing_is_neither_taken_nor_given_back_for_ever(kube, metadata, read):
    class Contested:
        clock = kube.clock
        get = kube.get
        edits = 0
        contested = False

        async def update(self, body):
            if self.contested:
                self.edits += 1
                assert self.edits < 100
                await kube.patch(await read(), {"metadata": {"annotations": {"edits": str(self.edits)}}})
            return await kube.update(body)

    await take(Lease(kube, "first"), metadata)
    async with Lease(contested := Contested(), "second").hold(metadata, "work"):
        contested.contested = True
    assert "keeps changing" in await refusal(Lease(contested, "second"), metadata)


async def test_holders_write_nothing_that_admission_could_refuse(kube, metadata, read):
    """Changing an owner can need the right to delete, and a label from the spec can be invalid."""
    await take(Lease(kube, "first"), metadata)
    await kube.patch(await read(), {"metadata": {"ownerReferences": None}})
    metadata["labels"]["team"] = "not a label"
    async with Lease(kube, "second").hold(metadata, "work"):
        assert await refusal(Lease(kube, "third"), metadata) == "waiting for work by second"
    assert await refusal(Lease(kube, "third"), metadata) == ""
    assert "ownerReferences" not in (await read())["metadata"]
