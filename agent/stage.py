"""Builds a member's next data directory while its etcd still serves: python -m agent.stage PERMIT.

It runs as an ephemeral container of the member's Pod, and only saves time. If it fails, the gate builds the data. So it
gives way to etcd when memory or the volume runs short.
"""

import multiprocessing
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from agent.volume import Volume
from common.api.names import VOLUME_PATH
from common.etcd import wal
from common.gate import NO_ROOM, SEED_PATH, Permit

if TYPE_CHECKING:  # what is large is imported once this process gives way to etcd
    from backup.restore.plan import RestorePlan

_PLAN_SECONDS = 15
_LEAST_ROOM = 2**28
_MOST_ROOM = 2**30


def stage(volume: Volume, name: str, permit: Permit, seed_secret: Path) -> str:
    """Returns why it gave up, if it did."""
    Path("/proc/self/oom_score_adj").write_text("1000")
    os.nice(10)
    volume.tidy(settled=False)  # nothing is verified yet, so what an earlier restore replaced stays
    plan = _await_plan(seed_secret, permit)
    if not plan:
        return "The kubelet has not delivered the restore's plan, so the data is left to the gate."
    if not _could_hold(volume, plan):
        print("The volume has no room for the restored data.", flush=True)
        sys.exit(NO_ROOM)
    # If the restore is cancelled, what was built stays for a while. A defragmentation must still have room then.
    room = sum(file.stat().st_size for file in volume.data.glob("member/snap/db"))
    room += min(max(shutil.disk_usage(volume.root).total // 10, _LEAST_ROOM), _MOST_ROOM)
    builder = multiprocessing.get_context("fork").Process(target=_build, args=(volume, name, permit, plan))
    builder.start()
    assert builder.pid
    os.setpgid(builder.pid, builder.pid)
    while builder.is_alive() and shutil.disk_usage(volume.root).free > room:
        builder.join(0.02)
    if builder.exitcode == 0:
        return ""
    cause = "The volume has too little room" if builder.is_alive() else "The data could not be built"
    with suppress(ProcessLookupError):
        os.killpg(builder.pid, signal.SIGKILL)
    builder.join()
    shutil.rmtree(volume.ahead(permit).parent, ignore_errors=True)
    return f"{cause}, so that is left to the gate."


def _await_plan(seed_secret: Path, permit: Permit) -> "RestorePlan | None":
    from backup.restore.seed import mounted_plan

    deadline = time.monotonic() + _PLAN_SECONDS
    while not (plan := mounted_plan(seed_secret, permit.restore_id)) and time.monotonic() < deadline:
        time.sleep(0.1)
    return plan


def _could_hold(volume: Volume, plan: "RestorePlan") -> bool:
    """The least that the gate needs: the download, the new database and a log. It first drops what was replaced."""
    replaced = (file for directory in (volume.previous, volume.unsettled) for file in directory.rglob("*"))
    room = shutil.disk_usage(volume.root).free + sum(file.stat().st_size for file in replaced)
    return room >= 2 * plan.size + wal.FILE_SIZE


def _build(volume: Volume, name: str, permit: Permit, plan: "RestorePlan") -> None:
    from agent.build import restore
    from backup.restore.seed import build
    from backup.store.s3.downloads import DOWNLOADS

    (data_dir := volume.ahead(permit)).parent.mkdir(parents=True)
    checksum = build(plan, snapshot := data_dir.with_name("snapshot"), DOWNLOADS).checksum
    restore(snapshot, data_dir, name, permit)
    snapshot.unlink()
    volume.note_built_ahead(replace(permit, checksum=checksum))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: os._exit(1))  # PID 1 has no default handler for it
    given = Permit.decode(sys.argv[1])
    sys.exit(stage(Volume(Path(VOLUME_PATH)), os.environ["POD_NAME"], given, Path(SEED_PATH)) or 0)
