"""Building a restore's data ahead, beside an etcd that serves, and what the gate makes of it."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from agent.gate import Gate
from agent.tools import PodTools
from agent.volume import Volume, read_marker
from backup.restore.plan import FILE
from backup.restore.seed import build
from backup.store.s3.downloads import DOWNLOADS
from common.gate import NO_ROOM, DataDirMarker, GateConfig, Permit
from tests.support.backups import back_up, plan
from tests.support.waiting import eventually

PERMIT = Permit("2-b", "backup", series="3.6", founders="m-0=http://m-0.headless:2380", revision=10**9, restore_id="id")
HELD = GateConfig("line", "1-a", "2-b")
STAGE = """
import shutil, sys
from pathlib import Path
from agent import stage
from agent.volume import Volume
from common.gate import Permit
usage = shutil.disk_usage("/")._replace(total=2**33, free=int(sys.argv[3]))
shutil.disk_usage = lambda _: usage
print(stage.stage(Volume(Path(sys.argv[1], "volume")), "m-0", Permit.decode(sys.argv[2]), Path(sys.argv[1], "secret")))
"""


@pytest.fixture
def volume(member, location, tmp_path):
    member.put(b"key")
    back_up(member, location)
    (tmp_path / "secret").mkdir()
    (tmp_path / "secret" / FILE).write_bytes(plan(location).pack())
    (volume := Volume(tmp_path / "volume")).root.mkdir()
    return volume


def stage(volume, free=2**32):
    """In a process of its own, because it forks."""
    command = [sys.executable, "-c", STAGE, volume.root.parent, PERMIT.encode(), str(free)]
    return subprocess.run(command, check=True, capture_output=True, text=True, env=os.environ).stdout.strip()


def test_the_gate_only_renames_what_was_built_from_the_verified_bytes(volume, location, tmp_path):
    assert stage(volume) == "" and not volume.staged.exists()
    permit = replace(PERMIT, checksum=build(plan(location), tmp_path / "verified", DOWNLOADS).checksum)
    assert (
        Gate(volume, "m-0", "uid", PodTools(volume, "m-0", tmp_path / "no-secret")).attempt(HELD, permit).staged
        == "2-b"
    )
    assert read_marker(volume.staged) == DataDirMarker("line", "2-b") and any(volume.staged.glob("member/wal/*.wal"))


@pytest.mark.parametrize("change", [{"checksum": "other"}, {"revision": 1}, {"founders": "m-0=https://m-0:2380"}])
def test_the_gate_drops_what_was_built_for_another_permit(volume, location, tmp_path, change):
    stage(volume)
    permit = replace(PERMIT, **{"checksum": build(plan(location), tmp_path / "verified", DOWNLOADS).checksum} | change)
    assert not Gate(volume, "m-0", "uid", PodTools(volume, "m-0", tmp_path / "no-secret")).attempt(HELD, permit).staged
    eventually(lambda: not volume.ahead(permit).exists())


def test_it_gives_up_before_the_volume_of_the_serving_etcd_is_full(volume):
    assert "too little room" in stage(volume, free=2**29) and not list(volume.work.glob("*"))


def test_its_exit_code_says_when_the_gate_would_have_no_room_either(volume):
    with pytest.raises(subprocess.CalledProcessError) as failure:
        stage(volume, free=2**20)
    assert failure.value.returncode == NO_ROOM


def test_it_leaves_nothing_behind_when_the_backup_is_gone(volume, location):
    location.store.put(plan(location).snapshot.key, b"damaged")
    volume.previous.mkdir()
    assert "could not be built" in stage(volume) and not list(volume.work.glob("*")) and volume.previous.exists()
