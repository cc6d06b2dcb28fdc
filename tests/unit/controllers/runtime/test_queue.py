"""What a pass reads again, and what it may keep."""

import asyncio
import contextvars
from collections import Counter
from itertools import islice
from unittest.mock import AsyncMock, Mock

import pytest

from common.api.cluster import Cluster
from common.kube.errors import KubeError
from common.kube.report import Owner
from common.system import RANDOMNESS
from controllers.runtime.context import UNTIL_CHANGED, Context, Controller, Loop
from controllers.runtime.periods import BATCH, POLL, RELIST, RESYNC, Period, offsets
from controllers.runtime.queue import Queue, Worker
from controllers.runtime.settings import Settings
from tests.support.ports import ports

BODY = {"metadata": {"name": "main", "namespace": "ns", "uid": "one", "generation": 1, "resourceVersion": "5"}}
KINDS = ("Pod", "Service")


@pytest.fixture
async def worker(monkeypatch):
    """Its `passes` has, for each pass, the kinds that were listed."""
    monkeypatch.setattr("controllers.runtime.queue.RELIST", 1e15)  # or it might fall into a test
    monkeypatch.setattr("controllers.runtime.queue.RESYNC", 1e15)
    passes, kube = asyncio.Queue(), AsyncMock(get=AsyncMock(return_value=BODY), list=AsyncMock(return_value=[]))

    async def reconcile(context):
        for kind in KINDS:
            await context.children(kind)
        passes.put_nowait([call.args[0] for call in kube.list.await_args_list])
        kube.list.reset_mock()
        return context.states.get("delay")

    loop = Loop(Owner("toy"), reconcile)
    worker = Worker(loop, Context(Cluster(BODY), loop.owner, Mock(), ports(kube), Mock(), AsyncMock(), {}, KINDS))
    worker.passes = passes
    assert await passes.get() == list(KINDS)
    yield worker
    worker.stop()


async def test_only_the_kind_that_changed_is_listed_again(worker):
    for kind, listed in (("Pod", ["Pod"]), ("EtcdCluster", [])):
        worker.wake(kind)
        assert await worker.passes.get() == listed


@pytest.mark.parametrize(("generation", "found"), [(1, "old"), (2, "new")])
async def test_a_new_spec_is_never_judged_by_what_was_read_for_the_old_one(worker, generation, found):
    await worker.ctx.read("credentials", AsyncMock(return_value="old"))
    worker.ctx.kube.get.return_value = {"metadata": BODY["metadata"] | {"generation": generation}}
    worker.wake("Pod")  # the watch has not yet told of the spec
    assert await worker.passes.get() == ["Pod"]  # the other lists are watched, and stand
    assert await worker.ctx.read("credentials", AsyncMock(return_value="new")) == found


async def test_a_childs_change_starts_no_pass_over_a_deleted_cluster(worker):
    worker.ctx.kube.get.return_value = None
    worker.wake("Service")
    await asyncio.wait([worker.task], timeout=60)
    assert worker.task.done() and worker.passes.empty()


async def test_a_worker_that_is_stopped_just_as_a_call_fails_still_ends(worker):
    async def times_out():
        kube.list.side_effect = None
        worker.stop()
        raise KubeError("timeout")

    async def side_by_side(*_):
        await asyncio.gather(times_out())

    kube = worker.ctx.kube
    kube.list.side_effect = side_by_side
    worker.wake("Pod")
    await asyncio.wait([worker.task], timeout=60)
    assert worker.task.done() and worker.passes.empty()


async def test_a_loop_without_work_is_woken_by_the_cluster_alone_and_then_reads_everything(worker):
    worker.ctx.states["delay"] = UNTIL_CHANGED
    worker.wake("Pod")
    await worker.passes.get()
    worker.wake("Pod")
    assert not worker.ctx.woken.is_set()
    worker.wake("EtcdCluster")
    assert await worker.passes.get() == list(KINDS)


@pytest.mark.parametrize(("version", "asks"), [(6, False), (5, False), (4, True)])
async def test_a_loop_without_work_takes_the_watchs_copy_unless_it_is_older(worker, version, asks):
    worker.ctx.states["delay"] = UNTIL_CHANGED
    worker.wake("Pod")
    await worker.passes.get()
    worker.ctx.kube.get.reset_mock()
    news = Cluster({"metadata": BODY["metadata"] | {"resourceVersion": str(version)}})
    worker.wake("EtcdCluster", news)
    assert await worker.passes.get() == list(KINDS)
    assert (worker.ctx.kube.get.called, worker.ctx.cluster.resource_version) == (asks, max(5, version))


async def test_everything_is_listed_again_when_that_period_has_ended(worker):
    worker._lists.end()
    worker.wake("EtcdCluster")
    assert await worker.passes.get() == list(KINDS)


async def test_the_reply_to_a_write_takes_the_childs_place_and_a_write_without_one_brings_a_listing(worker):
    context, (old, other, new) = worker.ctx, ({"metadata": {"name": name}, "n": n} for n, name in enumerate("aba"))
    for reply in (old, other, new):
        context.wrote("Pod", reply)
    assert await context.pods() == [other, new]
    context.kube.list.assert_not_called()
    context.wrote("Pod", None)
    context.wrote("Pod", new)  # it must not pass for the whole list
    assert await context.pods() == []


@pytest.mark.parametrize(
    ("dormant", "parts", "asks"),
    [(True, ["spec"], False), (False, ["spec"], True), (True, ["spec", "status"], True), (True, [], True)],
)
async def test_a_loop_that_starts_dormant_takes_the_watchs_copy_of_a_new_cluster(dormant, parts, asks):
    cluster, passed = Cluster(BODY | {part: {} for part in parts}), asyncio.Event()
    loop = Loop(Owner("toy"), AsyncMock(side_effect=lambda _: passed.set()), starts_dormant=dormant)
    kube = AsyncMock(get=AsyncMock(return_value=BODY))
    queue = Queue(Controller("toy", (loop,)), Settings("me", "image"), ports(kube), kube)
    queue.track(cluster)
    await passed.wait()
    await queue.close()
    assert kube.get.called == asks


async def test_a_worker_does_not_keep_the_event_that_started_it():
    event, seen = contextvars.ContextVar("event", default=None), asyncio.Queue()
    loop = Loop(Owner("toy"), AsyncMock(side_effect=lambda _: seen.put_nowait(event.get())))
    kube = AsyncMock(get=AsyncMock(return_value=BODY))
    queue = Queue(Controller("toy", (loop,)), Settings("me", "image"), ports(kube), kube)
    event.set(BODY)
    queue.track(Cluster(BODY))
    assert await seen.get() is None
    await queue.close()


async def test_a_waiting_worker_keeps_its_cluster_unparsed(worker):
    parsed = worker.ctx.cluster.spec
    worker.ctx.refresh = AsyncMock()
    worker.wake("Pod")
    await worker.passes.get()
    assert worker.ctx.cluster.spec == parsed
    assert worker.ctx.cluster.spec is not parsed


@pytest.mark.parametrize(("seconds", "together"), [(POLL, BATCH), (RESYNC, 4), (RELIST, 1)])
def test_a_batch_polls_together_and_spreads_its_reads(seconds, together):
    clock = Mock(monotonic=lambda: 1000)
    periods = [Period(clock, seconds, offset) for offset in islice(offsets(Mock(uniform=lambda *_: 123)), BATCH)]
    for period in periods:
        period.begin()
    assert max(Counter(period.left for period in periods).values()) == together


def test_periods_that_begin_together_end_apart_and_each_keeps_its_moment():
    clock = Mock(return_value=1000)
    periods = [Period(Mock(monotonic=clock), 60, offset) for offset in islice(offsets(RANDOMNESS), 600 * BATCH)]

    def ends():
        for period in periods:
            period.begin()
        return [period.left for period in periods]

    first = ends()
    assert {left // 10 for left in first} == set(range(6))
    clock.return_value += 120
    assert not any(period.left for period in periods)
    assert ends() == pytest.approx(first)


@pytest.mark.parametrize(("clock", "offset", "delay"), [(1004, 0, 6), (1004, 23, 3), (1010, 0, 10)])
async def test_a_poll_comes_with_its_batch(worker, clock, offset, delay):
    worker.ctx.ports = ports(None, clock=Mock(monotonic=lambda: clock))
    worker.ctx.offset = offset
    assert worker.ctx.until_poll == delay
