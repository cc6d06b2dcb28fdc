"""The plugin's commands that read the past, on a small database and on a large one."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from aetcd import rpc

from backup.catalog.location import Location
from backup.store.s3.bucket import S3Store
from benchmarks.figures import Figure, peak_memory
from benchmarks.stage import pod_like
from tests.support import s3
from tests.support.backups import archiving, back_up, new_keys
from tests.support.etcd import etcd_cluster
from tests.support.plugin import manifest_for

_SMALL, _LARGE = 10_000, 200_000
_LATER_WRITES = 36_000  # an hour of ten a second
_BATCH = 125
# What wait4 reports would include this process's own memory from before the exec.
_PLUGIN = """
import atexit, pathlib, sys
from cli.plugin import main
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text(), file=sys.stderr))
main()
"""


def _write(member, archiver, pairs):
    for start in range(0, len(pairs), _BATCH):
        batch = pairs[start : start + _BATCH]
        puts = [rpc.RequestOp(request_put=rpc.PutRequest(key=key, value=value())) for key, value in batch]
        revision = member.kv.Txn(rpc.TxnRequest(success=puts)).header.revision
        if start % (100 * _BATCH) == 0:
            archiver.catch_up(revision)
    return revision


@contextmanager
def archived(count):
    """Yields the commands by their descriptions. The log has the writing of every key, a backup, and then an hour."""
    with tempfile.TemporaryDirectory() as scratch, s3.minio(Path(scratch)) as store:
        location = Location(S3Store(store.new_bucket()), "team/main/", new_keys())
        with etcd_cluster(Path(scratch, "etcd")) as (member,):
            old = member.put(b"/app/old", b"from before the log")
            back_up(member, location, continuous=True)
            with archiving([member], location, interval=10) as archiver:
                keys = (b"/registry/pods/" + os.urandom(12).hex().encode() for _ in range(count))
                archiver.catch_up(_write(member, archiver, [(key, pod_like) for key in keys]))
                back_up(member, location, continuous=True)
                good = member.put(b"/app/price", b"3")
                member.put(b"/app/price", b"300")
                later = [(b"/other/%d" % (number % 1000), lambda: bytes(500)) for number in range(_LATER_WRITES)]
                archiver.catch_up(_write(member, archiver, later))
        file = f"-f {manifest_for(location, Path(scratch, 'main.yaml'))}"
        yield {
            "`get` of a key that the log has": f"get {file} /app/price",
            "`get` of a key that only the backup has": f"get {file} /app/old",
            "`history` of a key": f"history {file} /app/price",
            "`diff` of all keys over the last hour": f"diff {file} rev:{good} latest --prefix=",
            "`diff` that shows every key": f"diff {file} rev:{old} latest --prefix=",
            "`changes` with every key's creation": f"changes {file}",
            "`changes --prefix` in the same log": f"changes {file} --prefix=/app/",
        }


def measured(command):
    """The seconds, and the peak resident memory in MiB."""
    started = time.monotonic()
    words = [sys.executable, "-c", _PLUGIN, *command.split()]
    done = subprocess.run(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    assert not done.returncode, done.stderr
    return time.monotonic() - started, peak_memory(done.stderr)


def reading(rounds):
    samples = {}
    for count in (_SMALL, _LARGE):
        with archived(count) as commands:
            for what, command in commands.items():
                samples.setdefault(what, []).append(list(zip(*(measured(command) for _ in range(rounds)), strict=True)))
    floor = f"at {_SMALL:,} keys"
    for what, ((small_times, small_peaks), (times, peaks)) in samples.items():
        yield Figure(f"{what}, at {_LARGE:,} keys", "s", "", times, floor, small_times)
        yield Figure("Its peak memory", "MiB", "1.5", peaks, floor, small_peaks)
