"""The limits on how many clusters do one kind of work at once."""

import asyncio
from dataclasses import replace
from unittest.mock import Mock

from controllers.runtime.slots import Limit, Slot
from tests.support.contexts import context


def slots(limit, namespaces, clock=None):
    shared = {}
    found = []
    for number, namespace in enumerate(namespaces):
        ctx = context(namespace=namespace, shared=shared)
        ctx.cluster.raw["metadata"]["uid"] = str(number)
        ctx.ports = replace(ctx.ports, clock=clock or ctx.clock)
        found.append(Slot(ctx, limit))
    return found


def test_a_slot_that_is_not_taken_anew_lapses():
    clock = Mock(monotonic=Mock(return_value=0))
    first, second = slots(Limit("work", 1, lapses_after=10), "ab", clock)
    assert first.take()
    clock.monotonic.return_value = 9
    assert first.take()
    clock.monotonic.return_value = 18
    assert not second.take()
    clock.monotonic.return_value = 19
    assert second.take()
    assert not first.take()


async def test_those_who_wait_go_in_order_but_a_full_namespace_holds_up_no_other():
    in_a, in_b, *waiting = slots(Limit("work", 2, per_namespace=1), "abacd")
    order = []

    async def work(name, slot):
        async with slot.hold():
            order.append(name)

    assert in_a.take() and in_b.take()
    a, c, d = (asyncio.create_task(work(name, slot)) for name, slot in zip("acd", waiting, strict=True))
    await asyncio.sleep(0)
    in_b.release()
    await asyncio.gather(c, d)
    in_a.release()
    await a
    assert order == ["c", "d", "a"]


async def test_a_waiter_that_is_cancelled_just_as_its_turn_comes_passes_the_slot_on():
    first, second, third = slots(Limit("work", 1), "abc")

    async def work(slot):
        async with slot.hold():
            pass

    assert first.take()
    cancelled, last = (asyncio.create_task(work(slot)) for slot in (second, third))
    await asyncio.sleep(0)
    first.release()
    cancelled.cancel()
    await asyncio.wait_for(last, 5)
    assert first.is_available
