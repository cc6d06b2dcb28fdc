"""A real etcd that exits on a damaged write-ahead log is known to have lost its data, so that it gets replaced."""

import pytest

from common.etcd.logs import corruption_in
from tests.support.etcd import etcd_cluster


@pytest.mark.parametrize("version", ["3.5", "3.6", "3.7"])
@pytest.mark.parametrize("offset", [0, 16, 64])
def test_damage_at_the_start_of_the_log_is_recognised_at_every_restart(tmp_path, version, offset):
    with etcd_cluster(tmp_path, version) as (member,):
        member.kill()
        with max(member.data_dir.glob("member/wal/*.wal")).open("r+b") as file:
            file.seek(offset)
            file.write(b"\xa5" * 16384)
        for _ in range(2):  # the first may "repair" the log, and the next then fails in another way
            member.log.unlink()
            member.start()
            assert member.process.wait(30) and corruption_in(member.log.read_text())


def test_a_panic_of_a_member_with_committed_entries_is_no_damage():
    started = '{"level":"info","msg":"restarting local member","local-member-id":"7","commit-index":%s}\n'
    panic = "panic: runtime error: invalid memory address or nil pointer dereference"
    assert corruption_in(started % "0" + panic) and not corruption_in(started % "10" + panic)
    assert not corruption_in(started % "0")
