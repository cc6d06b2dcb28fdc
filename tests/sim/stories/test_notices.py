"""What the operator only tells of, in an Event."""

from aetcd import rpc

from tests.sim.stories.verbs import etcdctl, events, next_event, start
from tests.sim.user import S3


def test_an_even_number_of_members_is_warned_of_once(sim):
    start(sim, replicas=1)
    assert not events(sim, "EvenReplicas")
    sim.user.edit(replicas=2)
    sim.settle()
    (warning,) = events(sim, "EvenReplicas")
    assert "no more failures than 1" in warning["message"]


def test_writes_that_were_compacted_before_the_log_had_them_are_a_gap_that_a_backup_closes(sim):
    start(sim, replicas=1, backup={"s3": S3, "continuous": {}})
    sim.until(lambda: sim.user.status.backup.recoverable_from)
    sim.faults.stop_controller("backup", 20)
    sim.run(15)
    compacted = sim.client.write()
    etcdctl(sim, rpc.CompactionRequest(revision=compacted))
    assert "compacted" in next_event(sim, "ChangeLogGap")["message"]
    sim.until(lambda: sim.user.status.backup.last_revision >= compacted)
