"""Each remedy works on the sick cluster that needs it."""

import pytest

from common.etcd.members import Alarm
from common.kube.lease import OPERATION
from tests.sim import certificates, sources
from tests.sim.changes import CLOSED_WINDOW, FAILING_SIDECAR
from tests.sim.faults import FOR_GOOD
from tests.sim.simulation import simulation
from tests.sim.stories.verbs import put_certificates
from tests.sim.user import S3
from tests.sim.world.etcd.server import FATAL_FLAG

BACKUP = {"s3": S3, "continuous": {}}


@pytest.fixture
def sim():
    with simulation() as simulated:
        yield simulated


def running(sim, **spec):
    sim.user.apply(**spec)
    sim.settle().until(lambda: sim.client.is_served)


def restore_has(sim, *phases):
    return lambda: sim.user.status.restore and sim.user.status.restore.phase in phases


def voters(sim):
    return {member.id for member in sim.user.status.members if member.status == "Ready"}


def test_rewriting_a_few_large_values_does_not_fill_small_volumes(sim):
    running(sim, storage={"size": "1Gi"})
    for _ in range(5):
        sim.faults.rewrite_large_values()
        sim.run(2)
        assert sim.client.is_served


def test_full_volumes_grow_without_a_quorum(sim):
    running(sim, storage={"size": "1Gi"})
    for ordinal in range(3):
        sim.faults.fill_volume(sim.faults.pod(ordinal), FOR_GOOD)
    sim.until(lambda: "spec.storage.size" in sim.user.condition("Ready").message)
    sim.user.edit(storage={"size": "4Gi"})
    sim.until(lambda: sim.client.is_served, within=90)


def test_a_full_database_is_rescued_while_a_member_is_down(sim):
    running(sim)
    sim.faults.switch_off(sim.faults.pod(0).node, FOR_GOOD)
    sim.run(50)
    sim.faults.exhaust_quota()
    assert not sim.client.is_served
    sim.until(lambda: sim.client.is_served, within=60)
    sim.faults.end()
    sim.settle()


def test_a_larger_quota_reaches_a_full_cluster_while_a_member_is_down(sim):
    running(sim, options={"quota-backend-bytes": 2**28})
    sim.world.operator["defrag"].stop()
    sim.faults.switch_off(sim.faults.pod(0).node, FOR_GOOD)
    sim.run(50)
    sim.faults.exhaust_quota()
    sim.user.edit(options={"quota-backend-bytes": 2**30})
    sim.until(lambda: [server.quota for server in sim.world.raft.servers] == [2**30] * 2, within=90)


def test_a_larger_quota_beside_a_mistake_waits_until_that_is_reverted(sim):
    running(sim, options={"quota-backend-bytes": 2**28}, maintenance=CLOSED_WINDOW)
    sim.world.operator["defrag"].stop()
    sim.user.edit(options={FATAL_FLAG: 1})
    sim.faults.switch_off(sim.faults.pod(0).node, FOR_GOOD)
    sim.run(50)
    sim.faults.exhaust_quota()
    sim.user.edit(options={"quota-backend-bytes": 2**30})
    sim.run(120)
    assert sim.user.condition("Ready").reason != "NoQuorum"
    assert "Revert the other changes" in sim.user.condition("Synchronized").message
    sim.user.edit(options={FATAL_FLAG: None})
    sim.until(lambda: [server.quota for server in sim.world.raft.servers] == [2**30] * 2, within=90)


def test_a_member_that_an_alarm_names_is_replaced_while_it_is_down(sim):
    running(sim)
    before = voters(sim)
    pod = sim.faults.pod(0)
    pod.server.data.diverged = True
    sim.world.raft.raise_alarm(pod.server, Alarm(pod.server.id, "CORRUPT"))
    sim.faults.switch_off(pod.node, FOR_GOOD)
    sim.until(lambda: sim.client.is_served, within=120)
    sim.faults.end()
    sim.settle()
    assert len(voters(sim) - before) == 1


def test_a_restore_does_not_bring_in_a_mistake_that_waits_for_the_window(sim):
    running(sim, backup=BACKUP, maintenance=CLOSED_WINDOW)
    sim.user.edit(options={FATAL_FLAG: 1})
    sim.reaches("Synchronized", "AwaitingWindow")
    sim.user.request("restore", "latest")
    sim.until(restore_has(sim, "Succeeded"), within=60)
    sim.reaches("Synchronized", "AwaitingWindow")
    sim.until(lambda: sim.client.is_served)


def rename_the_server_secret_outside_the_window(sim):
    for name, data in certificates.secrets().items():
        sim.user.put_secret(name, data)
    running(sim, backup=BACKUP, maintenance=CLOSED_WINDOW, security={"tls": certificates.TLS})
    sim.user.put_secret("server-2", certificates.secrets()["server"])
    sim.user.edit(security={"tls": {"serverSecret": "server-2"}})
    sim.reaches("Synchronized", "AwaitingWindow")


def test_a_restore_stops_no_member_that_mounts_a_deleted_secret(sim):
    rename_the_server_secret_outside_the_window(sim)
    before = [sim.faults.pod(ordinal).uid for ordinal in range(3)]
    sim.user.delete("Secret", "server")
    sim.run(100)
    sim.user.request("restore", "latest")
    sim.until(restore_has(sim, "Failed"), within=60)
    assert "Secret 'server'" in sim.user.status.restore.message
    assert [sim.faults.pod(ordinal).uid for ordinal in range(3)] == before


def test_a_restore_that_fails_on_a_deleted_secret_gives_the_members_the_spec_at_once(sim):
    rename_the_server_secret_outside_the_window(sim)
    sim.user.request("restore", "latest")
    sim.until(lambda: sim.user.status.record.swap)
    sim.user.delete("Secret", "server")
    sim.promises.turbulence += 1
    sim.until(restore_has(sim, "Failed"), within=800)
    sim.until(lambda: sim.client.is_served, within=90)


def test_gates_get_the_memory_that_the_job_needed(sim):
    def gate_memory(size):
        return {"spec": {"initContainers": [{"name": "gate", "resources": {"limits": {"memory": size}}}]}}

    running(sim, backup=BACKUP, storage={"emptyDir": {}}, podTemplate=gate_memory("64Mi"))
    sim.faults.stop_store(FOR_GOOD)  # stands for a Job that runs out of memory and is tried again
    sim.user.request("restore", "latest")
    sim.reaches("Synchronized", "PreparingRestore")
    sim.user.edit(podTemplate=gate_memory("1Gi"))
    sim.run(20)
    sim.faults.end()
    sim.until(restore_has(sim, "Succeeded"))
    gates = [sim.faults.pod(ordinal).body["spec"]["initContainers"][-1] for ordinal in range(3)]
    assert [gate["resources"]["limits"]["memory"] for gate in gates] == ["1Gi"] * 3


def test_a_restore_passes_over_a_member_whose_volume_is_full(sim):
    running(sim, backup=BACKUP)
    sim.faults.fill_volume(sim.faults.pod(1), FOR_GOOD)
    sim.run(15)
    sim.user.request("restore", "latest")
    sim.until(restore_has(sim, "Succeeded", "Failed"), within=120)
    assert sim.user.status.restore.phase == "Succeeded"


def test_a_lost_disk_is_healed_while_a_restore_waits_for_the_store(sim):
    running(sim, backup=BACKUP)
    before = voters(sim)
    sim.faults.stop_store(FOR_GOOD)
    sim.user.request("restore", "latest")
    sim.reaches("Synchronized", "PreparingRestore")
    sim.faults.lose_disk(sim.faults.pod(2))
    sim.until(lambda: len(voters(sim)) == 3 and voters(sim) != before, within=60)
    sim.faults.end()
    sim.until(restore_has(sim, "Succeeded"))


def test_a_cutover_with_pods_that_are_not_ready_ends_once_the_spec_is_mended(sim):
    pods = sources.plain(sim.world, sim.user)
    sim.run(10)
    sim.user.apply(bootstrap={"join": pods}, podTemplate=FAILING_SIDECAR)
    sim.user.request("cutover", "yes")
    sim.run(40)
    sim.user.edit(podTemplate=None)
    sim.settle(within=180)
    assert sim.user.status.cluster_size == 3


def test_status_stops_advising_a_restore_that_has_found_no_backup(sim):
    running(sim, replicas=1, backup={"s3": S3})
    sim.faults.lose_disk(sim.faults.pod(0))
    assert "restore=latest" in sim.reaches("Ready", "QuorumLost")
    sim.user.request("restore", "latest")
    sim.until(lambda: "To start empty" in sim.user.condition("Ready").message, within=30)


def test_a_join_says_how_to_free_a_full_source(sim):
    pods = sources.plain(sim.world, sim.user)
    sim.run(10)
    sim.faults.exhaust_quota()
    sim.user.apply(bootstrap={"join": pods})
    assert "etcdctl alarm disarm" in sim.reaches("Synchronized", "CannotJoin")


def test_an_external_etcd_that_serves_is_never_called_down(sim):
    pods = sources.plain(sim.world, sim.user)
    sim.run(10)
    running(sim, external=pods)
    assert not [line for line in sim.world.trace if "NoQuorum" in line]


def test_a_join_goes_on_once_tls_that_the_source_lacks_is_taken_out_again(sim):
    pods = sources.plain(sim.world, sim.user)
    sim.run(10)
    sim.user.apply(bootstrap={"join": pods})
    sim.reaches("Synchronized", "AwaitingCutover")
    put_certificates(sim)
    sim.user.edit(security={"tls": certificates.TLS})
    sim.run(2)
    sim.faults.delete_pod(sim.faults.pod(0))
    sim.until(lambda: sim.faults.pod(0) and sim.faults.pod(0).server and "cert-file" in sim.faults.pod(0).server.flags)
    sim.user.edit(security={"tls": None})
    sim.until(lambda: not any("cert-file" in server.flags for server in sim.world.raft.servers), within=60)
    sim.until(lambda: sim.user.condition("Synchronized").message.endswith("cutover=yes"), within=60)


def test_status_names_the_pod_that_keeps_a_deleted_volume_from_going(sim):
    running(sim)
    sim.world.operator["cluster"].stop()
    sim.faults.delete_object("StatefulSet")
    sim.user.delete_everything()
    sim.run(2)
    sim.user.apply()
    sim.world.operator["cluster"].start()
    sim.until(lambda: "delete pod main-0" in sim.user.condition("Synchronized").message, within=30)


def test_recover_does_not_try_again_after_a_request_of_the_user_has_failed_too(sim):
    running(sim, replicas=1, backup={"s3": S3}, recovery={"onQuorumLoss": "Recover"})
    sim.faults.lose_disk(sim.faults.pod(0))
    sim.until(restore_has(sim, "Failed"))
    sim.user.request("restore", "rev:5")
    sim.run(10)
    assert (sim.user.status.restore.request, sim.user.status.restore.phase) == ("rev:5", "Failed")


def begin_a_slow_backup(sim):
    running(sim, backup={"s3": S3})
    sim.run(30)
    sim.world.bucket.latency = 25
    sim.user.request("backup", "slow")
    sim.until(lambda: held_for(sim) == "backup", within=300)


def held_for(sim):
    lease = sim.world.api.get("Lease", sim.user.namespace, "main-maintenance")
    return lease.get("spec", {}).get("holderIdentity") and lease["metadata"]["annotations"][OPERATION]


def test_a_backup_to_a_slow_store_gives_way_to_a_rollout_and_is_taken_afterwards(sim):
    begin_a_slow_backup(sim)
    before = {sim.faults.pod(ordinal) for ordinal in range(3)}
    sim.user.request("restart", "now")
    sim.until(lambda: not before & {sim.faults.pod(ordinal) for ordinal in range(3)}, within=90)
    sim.until(lambda: sim.user.status.backup.request == "slow", within=900)
    assert not sim.user.status.backup.last_error


@pytest.mark.long
def test_a_slow_backup_is_not_put_off_for_ever(sim, monkeypatch):
    def is_taken():
        if not sim.user.cluster.open_request("defrag"):
            sim.user.request_anew("defrag")
        return sim.user.status.backup.request == "slow"

    monkeypatch.setattr("controllers.backup_schedule.snapshots.plan._MOST_CUT_SHORT", 1)
    begin_a_slow_backup(sim)
    sim.until(is_taken, within=600)
    assert not sim.user.status.backup.last_error
