"""The change log at its extremes: one huge revision, and a very long window. Neither needs the operator's Pods."""

import asyncio
import multiprocessing
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from shutil import rmtree
from types import SimpleNamespace
from urllib.request import urlopen

from aetcd import rpc

from backup.catalog.location import Location
from backup.format import segments
from backup.format.envelope import Keys
from backup.format.layout import Manifest, backup_name, microseconds, segment_key, snapshot_key
from backup.format.timeline import HEADER, Header, Writer
from backup.store.s3.bucket import S3Store
from backup.store.settings import Settings
from benchmarks.figures import Figure, in_turns, peak_memory, seconds
from benchmarks.memory_store import memory_store
from benchmarks.stage import under_load
from common.etcd.endpoint import Endpoint
from common.system import CLOCK
from controllers.backup_schedule.members import witness
from tests.support import s3
from tests.support.backup_loop import BackupLoop
from tests.support.backups import EPOCH, LINEAGE, TIMELINE, all_segments, archiving, back_up, new_keys
from tests.support.etcd import etcd_cluster
from tests.support.waiting import eventually

_INTERVAL, _PER_TXN = 10, 10_000
_BURST_SECONDS = 30
_PREFIX, _PREFIX_END = b"/registry/events/", b"/registry/events0"
_ROOT, _SEGMENTS_AN_HOUR = "team/main/", 450  # one is written after four fifths of the default interval


def delete(rounds, keys=1_000_000):
    def filled(trial):
        with etcd_cluster(directory / str(time.time_ns()), flags=[f"--max-txn-ops={_PER_TXN}"]) as (member,):
            for start in range(0, keys, _PER_TXN):
                names = (_PREFIX + b"namespace/%032x" % number for number in range(start, start + _PER_TXN))
                puts = [rpc.RequestOp(request_put=rpc.PutRequest(key=name, value=b"v")) for name in names]
                member.kv.Txn(rpc.TxnRequest(success=puts))
            return trial(member)

    def delete_all(member):
        """Not waited for, since etcd may give up on the call while it goes on with the work."""
        return member.kv.DeleteRange.future(rpc.DeleteRangeRequest(key=_PREFIX, range_end=_PREFIX_END))

    def archived(member):
        location, revision = Location(S3Store(minio.new_bucket()), _ROOT, new_keys()), member.revision() + 1
        back_up(member, location, continuous=True)
        with archiving([member], location, _INTERVAL) as archiver:
            archiver.note()
            call = delete_all(member)
            took = seconds(lambda: eventually(lambda: archiver.stored >= revision, timeout=300))
        call.cancel()
        assert all_segments(location.catalog())[-1].last == revision
        return took

    def watched(member):
        request = rpc.WatchRequest(create_request=rpc.WatchCreateRequest(key=b"\0", range_end=b"\0"))
        replies = rpc.WatchStub(member.channel).Watch(iter([request]))
        assert next(replies).created
        call, started = delete_all(member), time.monotonic()
        assert len(next(replies).events) == keys
        took = time.monotonic() - started
        call.cancel()
        return took

    with tempfile.TemporaryDirectory() as scratch, s3.minio(directory := Path(scratch)) as minio:
        ours, floor = in_turns(rounds, lambda: filled(archived), lambda: filled(watched))
    what, target = f"One delete of {keys:,} keys, until it is in the bucket", f"twice the floor, plus {_INTERVAL} s"
    yield Figure(what, "s", target, ours, "until a plain watch has it", floor)


def burst(rounds, keys=300_000):
    """Of three members, the change log follows one, and the clients write to another."""

    def trial():
        location = Location(S3Store(minio.new_bucket()), _ROOT, new_keys())
        flags = [f"--max-txn-ops={_PER_TXN}", f"--quota-backend-bytes={8 * 2**30}"]
        with etcd_cluster(directory / str(time.time_ns()), size=3, flags=flags) as members:
            followed, loaded, other = members
            for start in range(0, keys, 1000):
                names = (_PREFIX + b"%0256x" % number for number in range(start, start + 1000))
                puts = [rpc.RequestOp(request_put=rpc.PutRequest(key=name, value=bytes(1024))) for name in names]
                loaded.kv.Txn(rpc.TxnRequest(success=puts))
            back_up(loaded, location, continuous=True)
            with (
                archiving([followed], location, _INTERVAL) as archiver,
                under_load(loaded.binaries / "etcdctl", loaded.address),
            ):
                eventually(lambda: archiver.stored > keys // 1000 + 20_000, timeout=120)
                call = loaded.kv.DeleteRange.future(rpc.DeleteRangeRequest(key=_PREFIX, range_end=_PREFIX_END))
                slowest = _slowest_answer(followed, _BURST_SECONDS)
                call.cancel()
                written = loaded.revision()
                eventually(lambda: archiver.stored >= written, timeout=300)
                assert not archiver.gap
            return _peak(followed), _peak(other), slowest

    with tempfile.TemporaryDirectory() as scratch, s3.minio(directory := Path(scratch)) as minio:
        peaks, floor, answers = zip(*(trial() for _ in range(rounds)), strict=True)
    what = f"Peak memory of the member that the change log follows, in a delete of {keys:,} keys under load"
    yield Figure(what, "MiB", "1.25", peaks, "the one that has no client", floor)
    yield Figure("Its slowest answer to the readiness probe", "s", "5 s, which is the probe's timeout", answers)


def _slowest_answer(member, duration):
    def is_ready():
        with suppress(OSError):
            return urlopen(f"http://{member.address}/readyz", timeout=60).status == 200
        return False

    end = time.monotonic() + duration
    waits = []
    while time.monotonic() < end:
        waits.append(seconds(lambda: eventually(is_ready, timeout=300)))
        time.sleep(0.5)
    return max(waits)


def _peak(member):
    return peak_memory(Path(f"/proc/{member.process.pid}/status").read_text())


def window(rounds, days=30):
    def trial(days):
        first, last = CLOCK.now() - timedelta(days=days, hours=2), 2 + (24 * days + 2) * _SEGMENTS_AN_HOUR
        with (
            tempfile.TemporaryDirectory() as scratch,
            etcd_cluster(Path(scratch)) as (member,),
            memory_store("127.0.0.1") as (bucket, endpoint),
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            _move_to(member, last)
            bucket.fill(_history(first, 24 * days + 2))
            return process.submit(_controller, member.address, member.peer_url, endpoint, days, first).result()

    long, short = in_turns(rounds, lambda: trial(days), lambda: trial(1))
    (memory, stalls), (memory_floor, stall_floor) = zip(*long, strict=True), zip(*short, strict=True)
    what = f"with a window of {days} days and hourly backups"
    yield Figure(f"The backup loop's memory {what}", "MiB", "1.25 or less", memory, "with one day", memory_floor)
    yield Figure(f"Its event loop's longest stall {what}", "s", "0.25 s", stalls, "with one day", stall_floor)


def _move_to(member, revision):
    """Gives the member the revision at which the made-up history ends."""
    present, file = member.put(b"key"), member.data_dir.with_name("snapshot")
    file.write_bytes(b"".join(reply.blob for reply in member.maintenance.Snapshot(rpc.SnapshotRequest())))
    restore = [member.binaries / "etcdutl", "snapshot", "restore", file, f"--data-dir={member.data_dir}"]
    restore += [f"--name={member.name}", f"--initial-cluster={member.name}={member.peer_url}", "--mark-compacted"]
    restore += [f"--initial-advertise-peer-urls={member.peer_url}", f"--bump-revision={revision - present}"]
    member.restart(lambda: (rmtree(member.data_dir), subprocess.run(restore, check=True, capture_output=True)))
    assert member.revision() == revision


def _history(first, hours):
    """A backup every hour, and a write for every segment. Only each hour's first segment can be opened."""
    writer = Writer(uid="1", lineage=LINEAGE, epoch=EPOCH, since=first)
    header = Header(id=TIMELINE, began=first, cause="bootstrap", writer=writer, witnesses=(witness(TIMELINE, "1"),))
    yield f"{_ROOT}{TIMELINE}/{HEADER}", header.dump()
    for hour in range(hours):
        taken, revision = first + timedelta(hours=hour), 2 + hour * _SEGMENTS_AN_HOUR
        name, facts = backup_name(taken), {"reason": "schedule", "continuous": True, "sha256": "0" * 64}
        facts |= {"name": name, "file": f"{name}.db.zst", "time": taken, "timeline": TIMELINE}
        backup = Manifest(revision=revision, revision_at_most=revision, size=1, stored_size=1, auth="1-off", **facts)
        yield snapshot_key(_ROOT, TIMELINE, f"{name}.json"), backup.dump()
        yield snapshot_key(_ROOT, TIMELINE, backup.file), b"x"
        for number in range(1, _SEGMENTS_AN_HOUR + 1):
            seen, written, data = (
                microseconds(taken) + 3599 * 10**6 * number // _SEGMENTS_AN_HOUR,
                revision + number,
                b"x",
            )
            if number == 1:
                events = rpc.WatchResponse(events=[rpc.Event(kv=rpc.KeyValue(key=b"key", mod_revision=written))])
                data = segments.pack([segments.Batch(seen, written, written, events.SerializeToString())], {}, Keys())
            yield segment_key(_ROOT, TIMELINE, written, written, seen, seen, ".zst"), data


def _controller(address, peer_url, endpoint, days, first):
    """In a process of its own: it takes over, backs up and prunes three times, and plans a restore to mid-window."""

    async def work():
        member = SimpleNamespace(
            name="m0", endpoint=Endpoint(address), peer_url=peer_url, process=SimpleNamespace(pid=1)
        )
        location = Location(S3Store(Settings("bucket", endpoint, credentials=("any", "any", ""))), _ROOT)
        loop = BackupLoop(SimpleNamespace(setattr=setattr), [member], location, continuous=True)
        loop.raw["spec"]["backup"]["continuous"] = {"window": f"{days}d"}
        newest = first + timedelta(days=days, hours=1)
        known = {"lastName": backup_name(newest), "recoverableFrom": first, "recoverableUntil": newest}
        loop.raw["status"]["backup"] = known
        for number in range(3):
            loop.raw["metadata"]["annotations"]["etcd.aenix.io/backup"] = request = str(number)
            await loop.until(lambda request=request: loop.status.request == request, 120)
            await loop.archive()
            await loop.ctx.clients.to(member.endpoint).send(rpc.PutRequest(key=b"key"))
        await loop.run()
        assert CLOCK.now() - loop.status.recoverable_from > timedelta(days=days), loop.status
        assert (await loop.plan((first + timedelta(hours=12 * days, seconds=10)).isoformat())).segments
        await loop.stop()

    async def longest_stall():
        working, longest = asyncio.create_task(work()), 0
        while not working.done():
            started = time.monotonic()
            await asyncio.sleep(0.005)
            longest = max(longest, time.monotonic() - started - 0.005)
        await working
        return longest

    stall = asyncio.run(longest_stall())
    return peak_memory(Path("/proc/self/status").read_text()), stall
