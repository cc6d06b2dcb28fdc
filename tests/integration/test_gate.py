"""The start gate on real files, with real etcd and etcdutl."""

import os
import shutil
import struct
import subprocess
import sys

import pytest
from aetcd import rpc

from agent import wal
from agent.gate import Gate
from agent.tools import PodTools
from agent.volume import Volume, read_marker, write_marker
from backup.restore.scratch import free_ports, scratch_etcd
from common.etcd.channels import sync_channel
from common.etcd.endpoint import Endpoint
from common.etcd.logs import corruption_in
from common.gate import DataDirMarker, GateConfig, Permit
from sandbox import tools
from tests.support.etcd import Member, etcd_cluster
from tests.support.releases import files_of
from tests.support.waiting import eventually

SERIES = ["3.5", "3.6", "3.7"]
CURRENT, HELD, NEXT = (
    GateConfig("line", "1-a"),
    GateConfig("line", "1-a", "2-b", survey=True),
    GateConfig("line", "2-b"),
)


@pytest.fixture
def volume(tmp_path, monkeypatch):
    monkeypatch.setenv("ETCD_OPERATOR_BINARIES", str(tools.etcd_home()))
    (tmp_path / "volume").mkdir()
    return Volume(tmp_path / "volume")


@pytest.fixture
def gate(volume, tmp_path):
    return Gate(volume, "m-0", "uid", PodTools(volume, "m-0", tmp_path / "no-secret"))


def give_data(volume, epoch="1-a"):
    (volume.data / "member/wal").mkdir(parents=True)
    (volume.data / "member/wal/0-0.wal").touch()
    write_marker(volume.data, DataDirMarker("line", epoch))


def seed(source, series="3.6", **more):
    return Permit("2-b", source, series=series, founders="m-0=http://m-0.headless:2380", **more)


def built(gate, permit):
    return eventually(lambda: ((found := gate.attempt(HELD, permit)).staged or found.error) and found, timeout=120)


def served(series, data_dir):
    with scratch_etcd(series, data_dir) as address, sync_channel(Endpoint(address)) as channel:
        return rpc.KVStub(channel).Range(rpc.RangeRequest(key=b"\0", range_end=b"\0"))


@pytest.mark.parametrize("name", [".snapshot", "default.etcd/.snapshot", ".zfs", "@eaDir", "lost+found"])
def test_what_the_storage_shows_in_a_new_volume_is_nobodys_data(gate, volume, name):
    (volume.root / name / "hourly.0").mkdir(parents=True)
    assert gate.attempt(CURRENT, None).disk == "empty"
    (volume.root / ".ssh").mkdir()
    assert gate.attempt(CURRENT, None).disk == "foreign"


def test_only_data_of_the_current_epoch_passes_without_a_permit(gate, volume):
    assert gate.attempt(CURRENT, None).disk == "empty"
    give_data(volume)
    assert gate.attempt(CURRENT, None) is None
    assert gate.attempt(HELD, None).epoch == gate.attempt(NEXT, None).epoch == "1-a"
    assert gate.attempt(GateConfig("another line", "1-a"), None).lineage == "line"


def test_a_join_permit_opens_only_an_empty_volume_in_its_own_epoch(gate, volume):
    assert gate.attempt(NEXT, Permit("1-a", "join")).disk == "empty"
    assert gate.attempt(HELD, Permit("1-a", "join")).disk == "empty"
    assert gate.attempt(CURRENT, Permit("1-a", "join")) is None
    assert gate.attempt(CURRENT, None).disk == "empty", "etcd never started, so the next Pod needs a new permit"

    give_data(volume)
    assert gate.attempt(NEXT, Permit("2-b", "join")).disk == "data"


def test_a_log_that_cannot_be_listed_is_not_taken_for_an_empty_volume(gate, volume):
    give_data(volume)
    log = volume.data / "member/wal"
    log.rename(volume.data / "member/out-of-reach")
    log.symlink_to(log)  # permissions would not stop root
    with pytest.raises(OSError, match="symbolic links"):
        gate.attempt(CURRENT, Permit("1-a", "join"))
    assert (volume.data / "member/out-of-reach/0-0.wal").exists()


@pytest.mark.parametrize("has_keys", [True, False])
def test_a_database_without_a_log_or_a_marker_is_someones_data_unless_it_is_blank(gate, volume, tmp_path, has_keys):
    with scratch_etcd("3.6", volume.data) as address, sync_channel(Endpoint(address)) as channel:
        if has_keys:
            rpc.KVStub(channel).Put(rpc.PutRequest(key=b"precious"))
            eventually(lambda: b"precious" in (volume.data / "member/snap/db").read_bytes())
    shutil.rmtree(volume.data / "member/wal")
    assert gate.attempt(CURRENT, None).disk == ("foreign" if has_keys else "empty")


def test_data_that_another_cluster_has_set_aside_is_not_an_empty_volume(gate, volume):
    give_data(volume)
    volume.data.rename(volume.previous)
    assert gate.attempt(CURRENT, None).disk == "empty"
    assert gate.attempt(GateConfig("another line", "1-a"), Permit("1-a", "join")).disk == "foreign"


def test_half_a_marker_is_nobodys_data(gate, volume):
    volume.data.mkdir()
    (volume.data / "operator.json").touch()
    assert gate.attempt(CURRENT, Permit("1-a", "join")) is None


@pytest.mark.parametrize("theirs", ["notes.txt", "default.etcd/member/wal/0-0.wal", "default.etcd/other"])
def test_foreign_files_are_never_touched(gate, volume, theirs):
    (volume.root / theirs).parent.mkdir(parents=True, exist_ok=True)
    (volume.root / theirs).touch()
    before = set(volume.root.rglob("*"))
    assert gate.attempt(CURRENT, Permit("1-a", "join")).disk == gate.attempt(HELD, seed("empty")).disk == "foreign"
    assert set(volume.root.rglob("*")) == before


@pytest.mark.parametrize("marker", [DataDirMarker("another line", "1-a"), DataDirMarker("line", "3-c")])
def test_a_permit_builds_nothing_beside_data_of_another_cluster_or_a_later_epoch(gate, volume, marker):
    give_data(volume)
    write_marker(volume.data, marker)
    volume.staged.mkdir()
    before = set(volume.root.rglob("*"))
    assert gate.attempt(HELD, seed("empty")).epoch == marker.epoch
    assert set(volume.root.rglob("*")) == before


@pytest.mark.parametrize("series", SERIES)
def test_new_data_waits_beside_the_old_until_its_epoch_begins(gate, volume, series):
    give_data(volume)
    assert built(gate, seed("empty", series)).staged == "2-b"
    assert read_marker(volume.data).epoch == "1-a"

    assert gate.attempt(NEXT, None) is None
    assert (served(series, volume.data).count, read_marker(volume.previous).epoch) == (0, "1-a")
    assert gate.attempt(GateConfig("line", "2-b", settled=True), None) is None
    assert list(volume.root.iterdir()) == [volume.data]

    shutil.rmtree(volume.data)
    found = gate.attempt(NEXT, seed("empty", series))
    assert (found.disk, found.building, list(volume.root.iterdir())) == ("empty", False, []), "the permit is void now"


def test_the_last_data_that_served_outlasts_restores_that_get_no_quorum(gate, volume):
    give_data(volume)
    for epoch in ("2-b", "3-c", "4-d"):
        give_data(other := Volume(volume.root.parent), epoch)
        other.data.rename(volume.staged)
        assert gate.attempt(GateConfig("line", epoch), None) is None
    assert [read_marker(kept).epoch for kept in (volume.previous, volume.unsettled)] == ["1-a", "3-c"]
    assert gate.attempt(GateConfig("line", "4-d", settled=True), None) is None
    assert list(volume.root.iterdir()) == [volume.data]


def test_a_swap_that_is_called_off_leaves_the_old_data_alone(gate, volume):
    give_data(volume)
    assert built(gate, seed("empty")).staged
    assert gate.attempt(CURRENT, None) is None
    assert (list(volume.root.iterdir()), read_marker(volume.data).epoch) == ([volume.data], "1-a")


@pytest.mark.parametrize("series", SERIES)
def test_data_of_another_namespace_or_name_is_held_whatever_its_config_and_its_marker_say(
    gate, volume, tmp_path, series
):
    built(gate, Permit("2-b", "empty", series=series, founders="m-0=https://m-0.m-headless.production.svc:2380"))
    for name, namespace in (("m-0", "copy"), ("other-0", "production")):
        assert (
            Gate(volume, name, "uid", PodTools(volume, name, tmp_path), namespace).attempt(NEXT, None).copied_from
            == "production/m"
        )
    assert Gate(volume, "m-0", "uid", PodTools(volume, "m-0", tmp_path), "production").attempt(NEXT, None) is None


def survivor(tmp_path, volume, series):
    """A follower's data, killed before it learned that the last write was committed."""
    with etcd_cluster(tmp_path / "cluster", series, size=3) as members:
        members[0].put(b"first")
        members[0].put(b"acknowledged last")
        eventually(lambda: b"acknowledged last" in next(members[1].data_dir.glob("member/wal/*.wal")).read_bytes())
    shutil.copytree(members[1].data_dir, volume.data)
    write_marker(volume.data, DataDirMarker("line", "1-a"))
    (volume.data / "member/snap/db").unlink()  # it may have applied the write; the log alone must do
    log = next(volume.data.glob("member/wal/*.wal"))
    entry = next(record for record in wal._frames(log.read_bytes()) if b"acknowledged last" in record.data)
    log.write_bytes(log.read_bytes()[: entry.end])
    return log


@pytest.mark.parametrize("series", SERIES)
def test_a_survivor_keeps_a_write_that_it_stored_but_never_saw_committed(gate, volume, tmp_path, series):
    log = survivor(tmp_path, volume, series)
    position = wal.log_position(volume.data)
    log.write_bytes(log.read_bytes() + struct.pack("<Q", 4096) + b"\x08\x02\x10\x01\x1a\x02ab")  # and a torn write

    found = built(gate, seed("survivor", series, revision=10**15))
    assert (found.error, found.log_term, found.log_index) == ("", *position)
    assert gate.attempt(NEXT, None) is None
    reply = served(series, volume.data)
    assert ({kv.key for kv in reply.kvs}, reply.header.revision) == ({b"first", b"acknowledged last"}, 10**15)


@pytest.mark.parametrize("series", SERIES)
@pytest.mark.parametrize("part", ["snap/db", "wal/*.wal"])
def test_a_damaged_survivor_says_so(gate, volume, tmp_path, series, part):
    with etcd_cluster(tmp_path / "cluster", series) as (member,):
        member.put(b"key", b"a value to damage")
        member.put(b"later")
    shutil.copytree(member.data_dir, volume.data)
    write_marker(volume.data, DataDirMarker("line", "1-a"))
    file = next(volume.data.glob(f"member/{part}"))
    file.write_bytes(b"x" * 32768 if part == "snap/db" else file.read_bytes().replace(b"to damage", b"in pieces"))

    found = built(gate, seed("survivor", series))
    assert found.damaged, found.error


def test_a_survivor_starts_although_another_member_raised_the_corruption_alarm(gate, volume, tmp_path):
    with etcd_cluster(tmp_path / "cluster") as (member,):
        member.maintenance.Alarm(rpc.AlarmRequest(action="ACTIVATE", memberID=7, alarm="CORRUPT"))
    shutil.copytree(member.data_dir, volume.data)
    write_marker(volume.data, DataDirMarker("line", "1-a"))
    assert built(gate, seed("survivor")).staged == "2-b"


def test_a_full_disk_or_a_wrong_flag_is_no_damage():
    assert corruption_in('{"level":"panic","msg":"failed to open database","error":"invalid database"}')
    torn = '{"level":"fatal","msg":"failed to read WAL","error":"wal: max entry size limit exceeded"}'
    assert corruption_in(torn) and corruption_in("2027-01-01T00:00:00Z\tfatal\tproto:\u00a0cannot parse")
    assert not corruption_in(f'{{"level":"warn","error":"no space left on device"}}\n{torn}')
    assert not corruption_in('{"level":"warn","msg":"crc mismatch"}\nflag provided but not defined: -x')


def test_a_gate_that_waited_for_one_restores_secret_follows_the_next_permit(gate, volume):
    gate.attempt(HELD, seed("backup", restore_id="withdrawn"))
    assert eventually(lambda: gate.attempt(HELD, seed("empty")).staged, timeout=20) == "2-b"


def test_a_build_may_end_while_the_gate_looks_at_it(gate, volume, monkeypatch):
    def after_the_build(read):
        def reading(path, *args):
            if path == volume.work:
                volume.work.rmdir()
            return read(path, *args)

        return reading

    volume.work.mkdir()
    monkeypatch.setattr(PodTools, "is_busy", lambda _: True)
    for name in ("scandir", "listdir"):
        monkeypatch.setattr(os, name, after_the_build(getattr(os, name)))
    assert not gate.attempt(HELD, None).building


def test_a_learners_data_says_that_it_cannot_bootstrap_a_cluster(gate, volume, tmp_path):
    with etcd_cluster(tmp_path / "cluster") as (voter,):
        learner = Member(tmp_path / "cluster", "learner", "3.6", free_ports(2))
        rpc.ClusterStub(voter.channel).MemberAdd(rpc.MemberAddRequest(peerURLs=[learner.peer_url], isLearner=True))
        members = f"--initial-cluster={voter.name}={voter.peer_url},learner={learner.peer_url}"
        learner.flags = [members, "--initial-cluster-state=existing"]
        learner.start()
        try:
            voter.put(b"replicated")
            eventually(
                lambda: any(b"replicated" in log.read_bytes() for log in learner.data_dir.glob("member/wal/*.wal"))
            )
        finally:
            learner.kill()
    shutil.copytree(learner.data_dir, volume.data)
    write_marker(volume.data, DataDirMarker("line", "1-a"))
    found = built(gate, seed("survivor"))
    assert found.damaged and found.no_vote, found.error


@pytest.mark.parametrize(
    ("namespace", "adopting", "passes"), [("team", "m-0,m-1", True), ("team", "m-1", False), ("other", "m-0", False)]
)
def test_unmarked_data_is_adopted_only_for_a_named_member_of_this_very_cluster(
    volume, tmp_path, namespace, adopting, passes
):
    url = "https://m-0.m-headless.team.svc:2380"
    with scratch_etcd("3.5", volume.data, f"--initial-cluster=scratch={url}", f"--initial-advertise-peer-urls={url}"):
        pass
    gate = Gate(volume, "m-0", "uid", PodTools(volume, "m-0", tmp_path / "no-secret"), namespace)
    found = gate.attempt(CURRENT, None)
    assert (found.disk, found.adoptable) == ("foreign", namespace == "team")
    assert found.series == ("3.5" if found.adoptable else "")
    assert (gate.attempt(GateConfig("line", "1-a", adopting=adopting), None) is None) == passes
    assert (read_marker(volume.data) is not None) == passes


@pytest.mark.parametrize(
    ("namespace", "joining", "passes"), [("team", True, True), ("team", False, False), ("copy", True, False)]
)
def test_a_learner_may_restart_on_data_that_names_only_the_source(volume, tmp_path, namespace, joining, passes):
    url = "http://old-0.old-headless.team.svc:2380"
    with scratch_etcd("3.6", volume.data, f"--initial-cluster=scratch={url}", f"--initial-advertise-peer-urls={url}"):
        write_marker(volume.data, DataDirMarker("line", "1-a"))
    gate = Gate(volume, "m-0", "uid", PodTools(volume, "m-0", tmp_path / "no-secret"), namespace)
    assert (gate.attempt(GateConfig("line", "1-a", joining=joining), None) is None) == passes


def test_a_copy_is_held_even_with_a_permit_to_join(gate, volume):
    assert gate.attempt(GateConfig("line", "1-a", copied=True), Permit("1-a", "join", 1)).disk == "empty"
    assert gate.attempt(CURRENT, Permit("1-a", "join", 1)) is None


AN_OLD_GATE = """
import sys
from pathlib import Path
from agent.gate import Gate
from agent.volume import Volume
from common.gate import GateConfig
gate = Gate(Volume(Path(sys.argv[1])), "m-0", "uid", Path("no-secret"))
print(*(gate.attempt(GateConfig.decode(config), None) is None for config in sys.argv[2:]))
"""


def test_after_a_reboot_the_gate_of_a_release_passes_the_current_epoch_and_no_other(volume):
    give_data(volume)
    configs = [config.encode() for config in (CURRENT, HELD, NEXT, GateConfig("another line", "1-a"))]
    command = [sys.executable, "-c", AN_OLD_GATE, volume.root, *configs]
    passed = subprocess.run(command, cwd=files_of("c09aafa", "An older gate"), capture_output=True, check=True)
    assert passed.stdout.split() == [b"True", b"False", b"False", b"False"]


@pytest.mark.parametrize("series", SERIES)
def test_a_learner_has_the_leaders_snapshot_before_its_own_etcd_starts(gate, volume, tmp_path, series):
    with etcd_cluster(tmp_path / "source", series) as (source,):
        source.put(b"key")
        (tmp_path / "db").write_bytes(
            b"".join(part.blob for part in source.maintenance.Snapshot(rpc.SnapshotRequest()))
        )
    learner = Member(volume.root, volume.data.name, series, free_ports(2))
    with etcd_cluster(tmp_path / "cluster", series, snapshot=tmp_path / "db") as (leader,):
        rpc.ClusterStub(leader.channel).MemberAdd(rpc.MemberAddRequest(peerURLs=[learner.peer_url], isLearner=True))
        members = f"m-0={learner.peer_url},{leader.name}={leader.peer_url}"
        permit = Permit("1-a", "join", 1, series, members, client_url=f"http://{learner.address}")
        assert gate.attempt(CURRENT, permit) is None
        gate.finish()
        assert b"key" in (volume.data / "member/snap/db").read_bytes() and volume.contents() == "data"
        learner.start()
        try:
            read = rpc.RangeRequest(key=b"key", serializable=True)
            assert learner.kv.Range(read, timeout=30, wait_for_ready=True).count == 1
        finally:
            learner.kill()
    assert "failed to publish" not in learner.log.read_text()


def test_a_learner_that_reaches_no_peer_starts_as_if_the_gate_had_not_tried(gate, volume):
    members = ",".join(f"m-{n}=http://127.0.0.1:{port}" for n, port in enumerate(free_ports(2)))
    assert gate.attempt(CURRENT, Permit("1-a", "join", 1, "3.6", members, client_url="http://127.0.0.1:1")) is None
    gate.finish()
    assert volume.contents() == "empty"
