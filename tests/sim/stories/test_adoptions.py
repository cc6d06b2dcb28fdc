"""Taking over the members of the aenix operator."""

import pytest

from common.etcd.versions import Version
from tests.sim import sources
from tests.sim.faults import FOR_GOOD
from tests.sim.stories.verbs import (
    EMPTY_DIR,
    PERSISTENT,
    events,
    has_every_write,
    leader,
    members,
    named,
    next_event,
    pods,
    says,
    serves_again,
    versions,
    voters,
)
from tests.sim.user import S3


def inherit(sim, **spec):
    sources.aenix(sim.world, sim.user, **spec)
    serves_again(sim)
    sim.reaches("Synchronized", "AwaitingAdoption")


def synchronize(sim):
    """The cluster does not settle, because the inherited quota nearly fills the volume, and status warns of that."""
    sim.reaches("Synchronized", "Synchronized")


def has_gate(pod):
    return "initContainers" in pod.body["spec"]


@pytest.mark.parametrize(("replicas", "storage"), [(1, PERSISTENT), (3, PERSISTENT), (3, EMPTY_DIR)])
def test_an_adoption_waits_for_its_request_and_a_backup_and_then_keeps_every_write(sim, replicas, storage):
    inherit(sim, replicas=replicas, storage=storage, backup={"s3": S3})
    before = members(sim)
    sim.run(10)
    assert all("/events" in write or "/etcdclusters/main/status" in write for write in sim.promises.writes)
    sim.user.request("adopt", "yes")
    next_event(sim, "Adopting")
    assert sim.user.status.backup.last_name
    synchronize(sim)
    assert all(map(has_gate, pods(sim))) and has_every_write(sim)
    assert (members(sim).keys(), _are_self_signed(sim)) == (before.keys(), True)
    assert storage is EMPTY_DIR or leader(sim).state.voters == [peer.id for peer in before.values()]


def test_nothing_is_adopted_while_something_is_in_the_way(sim):
    changes = {
        "adopt first": {"version": "v3.7.5"},
        "spec.options.name": {"options": {"name": "other"}},
        "main-0 would be replaced": {"storage": {"storageClass": "other"}},
        "there are 3 members": {"replicas": 1},
        "spec.paused": {"paused": True},
    }
    inherit(sim)
    sim.user.request("adopt", "yes")
    for cause, change in changes.items():
        sim.user.edit(**change)
        assert says(sim, cause).reason == "AwaitingAdoption"
        sim.user.revert()
    sim.faults.freeze_etcd(sim.faults.pod(1), FOR_GOOD)
    says(sim, "main-1: it does not answer")
    sim.faults.pod(0).server.version = Version(3, 5, 13)
    sim.faults.end()
    says(sim, "differ in their versions")
    assert not events(sim, "Adopting") and not any(map(has_gate, pods(sim)))


def delete_before_adoption(sim):
    """The StatefulSet and the Pods go with the EtcdCluster, and so does status, which had the only record."""
    inherit(sim)
    sim.user.delete()
    sim.until(lambda: not pods(sim))


@pytest.mark.parametrize(("replicas", "loses_a_volume"), [(3, True), (1, False)])
def test_the_volumes_of_a_cluster_that_was_deleted_are_taken_up(sim, replicas, loses_a_volume):
    delete_before_adoption(sim)
    if loses_a_volume:
        sim.user.delete("PersistentVolumeClaim", "data-main-1")
    sim.user.apply(replicas=replicas)
    synchronize(sim)
    assert voters(sim) == named(*range(replicas)) and has_every_write(sim)
    assert versions(sim) == {sources.AENIX_VERSION}
    assert _are_self_signed(sim)


def test_no_other_minor_version_starts_on_the_volumes_that_were_left(sim):
    delete_before_adoption(sim)
    sim.user.apply(version="v3.6.18")
    assert "a 3.5 release" in sim.reaches("Synchronized", "UnsafeVersion")
    sim.user.edit(version="v3.5.37")
    synchronize(sim)
    assert has_every_write(sim)


def test_an_unadopted_cluster_with_a_left_over_swap_stays_unadopted(sim):
    inherit(sim)
    sim.world.operator["cluster"].stop()
    raw = sim.user.cluster.raw
    record = {key: value for key, value in raw["status"]["record"].items() if key != "phase"}
    swap = {"epoch": "1-abcdef12", "source": "empty", "founders": [0, 1, 2], "since": "2030-01-07T12:00:00Z"}
    sim.world.api.set_status(raw, raw["status"] | {"record": record | {"format": 1, "swap": swap}})
    sim.world.operator["cluster"].start()
    sim.run(60)
    assert sim.user.status.record.unmanaged == "Aenix" and not any(map(has_gate, pods(sim)))


def test_an_adoption_with_a_larger_size_raises_no_quota_before_the_volumes_have_grown(sim):
    inherit(sim)
    sim.faults.stall_expansions(FOR_GOOD)
    sim.user.edit(storage={"size": "64Gi"})
    sim.user.request("adopt", "yes")
    sim.until(lambda: len(pods(sim)) == 3 and all(has_gate(pod) and pod.server for pod in pods(sim)), within=500)
    assert all(server.quota < server.disk.capacity for server in sim.world.raft.servers)


def _are_self_signed(sim):
    return all("peer-auto-tls" in pod.server.flags and not pod.server.peer_certificate for pod in pods(sim))
