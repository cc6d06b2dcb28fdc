"""The change log, through everything that can interrupt it."""

import asyncio
import os
import signal
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import pytest
from aetcd import rpc

from backup.capture import archiver as limits
from backup.capture import feed, ttls
from backup.capture.ttls import granted_ttl
from backup.errors import BackupRefused
from backup.restore.replay import UNANSWERED_TTL
from backup.restore.seed import build
from backup.store.s3.bucket import S3Store
from backup.store.s3.downloads import DOWNLOADS
from common.etcd.channels import GRPC, sync_channel
from common.etcd.client import Client
from common.etcd.errors import EtcdError
from common.system import CLOCK
from tests.support.backups import archiving, back_up, plan, position, restored, segments_after
from tests.support.etcd import etcd_cluster
from tests.support.s3 import proxy
from tests.support.waiting import eventually


def archived(location):
    catalog = location.catalog()
    return [event.kv.mod_revision for _, event in location.changes(segments_after(catalog, catalog.backups[0]))]


def test_a_write_reaches_s3_unasked_and_a_time_finds_it(member, location, tmp_path):
    back_up(member, location, continuous=True)
    with archiving([member], location) as archiver:
        member.put(b"key", b"value")
        eventually(lambda: archived(location) == [2])
        before, expected = CLOCK.now(), member.contents()
        archiver.catch_up(member.delete(b"key"))
        assert not archiver.needs_snapshot
    with restored(plan(location, before.isoformat()), tmp_path / "copy") as copy:
        assert copy.contents() == expected


@pytest.mark.parametrize("harm", [signal.SIGKILL, signal.SIGSTOP])
def test_it_moves_on_when_its_member_dies_or_freezes(location, tmp_path, harm):
    with etcd_cluster(tmp_path, size=3) as members:
        followed, other, _ = members
        back_up(followed, location, continuous=True)
        with archiving(members, location) as archiver:
            archiver.catch_up(followed.put(b"before"))
            followed.halt(harm)
            eventually(other.serves)
            archiver.catch_up(other.put(b"after"))
    assert archived(location) == [2, 3]


async def test_it_ends_when_it_is_closed_just_as_a_call_fails(location):
    closing = asyncio.Future()

    async def times_out():
        if not closing.done():
            closing.set_result(asyncio.create_task(archiver.close()))
            with suppress(asyncio.CancelledError):
                await asyncio.Future()
        raise EtcdError("timeout")

    archiver = limits.Archiver(location, position(location), 1, lambda: asyncio.gather(times_out()))
    closed, _ = await asyncio.wait([await closing], timeout=60)
    assert [task.result() for task in closed] == [None]


async def test_it_ends_when_its_close_is_cancelled_during_the_last_upload(location):
    others = asyncio.all_tasks()
    archiver = limits.Archiver(location, position(location), 1, asyncio.Future)
    own, archiver.flush = asyncio.all_tasks() - others, lambda *_: asyncio.Future()
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0):
            await archiver.close()
    _, running = await asyncio.wait(own, timeout=10)
    assert not running


def test_a_successor_goes_on_from_the_bucket_through_a_backlog(member, location):
    back_up(member, location, continuous=True)
    with archiving([member], location) as archiver:
        archiver.catch_up(member.put(b"key"))
    for n in range(10):
        member.put(b"large/%d/%s" % (n, os.urandom(600_000)))
    last = member.delete(b"large/", b"large0")
    with archiving([member], location) as archiver:
        archiver.catch_up(last)
        assert not archiver.needs_snapshot
    assert archived(location) == [*range(2, last), *[last] * 10]


def test_the_last_writes_come_from_a_member_without_a_quorum_and_their_users_are_uncertain(member, location):
    back_up(member, location, continuous=True)
    last = member.put(b"last")
    member.lose_quorum()
    with archiving([member], location) as archiver:
        archiver.catch_up(last)
    assert plan(location).revision == last and "cannot tell" in plan(location).caveat


def test_an_s3_outage_costs_bounded_memory_and_no_write(member, minio, location):
    back_up(member, location, continuous=True)
    with proxy(minio) as front:
        front.rule = lambda request: (403, "AccessDenied") if request.command == "PUT" else None
        behind = replace(location, store=S3Store(replace(location.store.settings, endpoint=front.endpoint)))
        with archiving([member], behind) as archiver:
            last = max(member.put(b"key", bytes(2**20)) for _ in range(40))
            eventually(lambda: "403" in archiver.error and archiver._pending_size >= limits.BUFFER)
            assert archiver._pending_size < limits.BUFFER + 2**21
            front.rule = lambda request: None
            archiver.catch_up(last)
    assert archived(location) == list(range(2, last + 1))


def test_a_gap_asks_for_a_snapshot_and_is_never_passed_off_as_covered(member, location):
    back_up(member, location, continuous=True)
    with archiving([member], location) as archiver:
        archiver.catch_up(member.put(b"archived"))
    missed, time = member.put(b"missed"), CLOCK.now()
    member.compact(member.put(b"missed too"))
    with archiving([member], location) as archiver:
        eventually(lambda: archiver.needs_snapshot)
        assert "compacted" in archiver.gap
        archiver.catch_up(member.put(b"follows no snapshot"))
        with pytest.raises(BackupRefused, match=r"lacks revision 3.*rev:2 --timeline"):
            plan(location)
        archiver.based_on(closing := back_up(member, location, continuous=True))
        archiver.catch_up(last := member.put(b"covered again"))
        assert not archiver.needs_snapshot
    assert plan(location).revision == last
    for point in (f"rev:{missed}", time.isoformat()):
        with pytest.raises(BackupRefused, match=f"do not cover.*nearest: rev:2 .* and {closing.name}"):
            plan(location, point)


@pytest.fixture
def small_messages(monkeypatch):
    """The limits that a message and a revision meet, scaled down."""
    monkeypatch.setattr(limits, "Client", partial(Client, limit=2**21))
    monkeypatch.setattr(feed, "MAX_MESSAGE", 2**22)
    monkeypatch.setattr(feed, "MAX_FRAGMENTED", 2**22)


@pytest.mark.usefixtures("small_messages")
def test_an_oversized_revision_and_a_long_log_ask_for_a_snapshot(member, location, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SEGMENTS", 3)
    back_up(member, location, continuous=True)
    with archiving([member], location) as archiver:
        for n in range(6):
            archiver.catch_up(member.put(b"%d" % n + bytes(2**20)))
        assert archiver.needs_snapshot and not archiver.broken
        member.kv.DeleteRange(rpc.DeleteRangeRequest(key=b"0", range_end=b"9"))
        eventually(lambda: archiver.broken)
        assert "too large" in archiver.gap
        archiver.based_on(back_up(member, location, continuous=True))
        archiver.catch_up(last := member.put(b"covered again"))
    assert plan(location).revision == last


@pytest.mark.usefixtures("small_messages")
def test_a_backlog_that_fits_no_message_comes_in_fragments(member, location):
    back_up(member, location, continuous=True)
    for _ in range(4):
        for n in range(3):
            member.put(b"%d" % n + bytes(2**20))
        last = member.delete(b"0", b"9")
    with archiving([member], location) as archiver:
        archiver.catch_up(last)
        assert not archiver.gap
    assert archived(location) == sorted([*range(2, last + 1), *[5, 9, 13, 17] * 2])


def test_one_delete_of_many_keys_is_one_message_and_is_read_in_pieces(location, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "Client", partial(Client, limit=2**21))
    monkeypatch.setattr(rpc, "WatchCreateRequest", watch := Mock(side_effect=rpc.WatchCreateRequest))
    with etcd_cluster(tmp_path / "source", flags=["--max-txn-ops=5000"]) as (member,):
        for start in range(0, 10_000, 5000):
            keys = (b"%0250d" % n for n in range(start, start + 5000))
            member.kv.Txn(rpc.TxnRequest(success=[rpc.RequestOp(request_put=rpc.PutRequest(key=key)) for key in keys]))
        back_up(member, location, continuous=True)
        with archiving([member], location) as archiver:
            member.put(b"before")
            member.delete(b"0", b"1")
            archiver.catch_up(member.put(b"after"))
    assert not any(call.kwargs["fragment"] for call in watch.call_args_list)
    with restored(plan(location), tmp_path / "copy") as copy:
        assert [kv.key for kv in copy.contents()] == [b"after", b"before"]


def test_a_revision_that_a_compaction_has_thinned_out_is_a_gap(member, location):
    async def next_batch(after):
        client = Client(member.endpoint, GRPC)
        async with aclosing(feed.follow(client, (await client.state()).cluster_id, after, location)) as batches:
            return await anext(batches)

    before, thinned, whole = (member.put(b"key") for _ in range(3))
    member.compact(thinned)
    assert asyncio.run(next_batch(thinned)).first == whole
    with pytest.raises(feed.HistoryGap, match="compacted"):
        asyncio.run(next_batch(before))


def test_a_flooded_watch_is_opened_anew_and_misses_nothing(member, location, monkeypatch):
    monkeypatch.setattr(feed, "FLOOD_RATE", 0.001)
    monkeypatch.setattr(rpc, "WatchCreateRequest", watch := Mock(side_effect=rpc.WatchCreateRequest))
    back_up(member, location, continuous=True)
    with archiving([member], location) as archiver:
        eventually(lambda: member.put(b"key") and watch.call_count > 3, pause=0)
        archiver.catch_up(last := member.put(b"key"))
    assert archived(location) == list(range(2, last + 1))


def test_a_backup_that_was_taken_without_a_log_is_no_base(member, location):
    plain = back_up(member, location)
    with archiving([member], location) as archiver:
        archiver.based_on(plain)
        assert eventually(lambda: archiver.needs_snapshot)


@pytest.mark.parametrize(("failures", "ttl"), [(1, 86400), (10**6, UNANSWERED_TTL)])
def test_a_lease_is_neither_cut_short_nor_guessed_at_because_etcd_did_not_answer(
    member, location, tmp_path, monkeypatch, failures, ttl
):
    faults = iter(range(failures))

    async def flaky(client, lease):
        if next(faults, None) is not None:
            raise EtcdError("no leader")
        return await granted_ttl(client, lease)

    monkeypatch.setattr(ttls, "granted_ttl", flaky)
    if ttl == UNANSWERED_TTL:
        monkeypatch.setattr(ttls, "ANSWER_TIMEOUT", 0.01)
    back_up(member, location, continuous=True)
    with sync_channel(member.endpoint) as channel:
        lease = rpc.LeaseStub(channel).LeaseGrant(rpc.LeaseGrantRequest(TTL=86400)).ID
    with archiving([member], location) as archiver:
        archiver.catch_up(member.put(b"key", lease=lease))
    if ttl == UNANSWERED_TTL:
        with pytest.raises(BackupRefused, match=r"the TTL of 1 of the leases.*--accept-loss"):
            build(plan(location), tmp_path / "refused", DOWNLOADS)
    wanted = plan(location, accepts_loss=ttl == UNANSWERED_TTL)
    with restored(wanted, tmp_path / "copy") as copy, sync_channel(copy.endpoint) as channel:
        assert rpc.LeaseStub(channel).LeaseTimeToLive(rpc.LeaseTimeToLiveRequest(ID=lease)).grantedTTL == ttl


async def test_a_tenant_that_sits_on_a_large_message_leaves_its_neighbour_a_turn(member, location, monkeypatch):
    monkeypatch.setattr(feed, "LARGE_TIMEOUT", 2)
    monkeypatch.setattr(feed, "MAX_FRAGMENTED", 1)
    after = max(member.put(b"%d" % n + bytes(2**20)) for n in range(5))
    member.delete(b"0", b"9")
    client = Client(member.endpoint, GRPC, streams=True, limit=2**22)
    cluster_id = (await client.state()).cluster_id
    async with AsyncExitStack() as unread:
        for tenant in ("stuck", "neighbour"):
            store = S3Store(replace(location.store.settings, tenant=tenant))
            changes = feed.follow(client, cluster_id, after, replace(location, store=store))
            batches = await unread.enter_async_context(aclosing(changes))
            assert (await anext(batches)).last == after + 1
