"""Changes of the spec that go wrong or are taken back."""

import json

import pytest

from controllers.cluster.resources.config_map import RECORD
from tests.sim import certificates
from tests.sim.changes import FAILING_SIDECAR, OPEN
from tests.sim.faults import FOR_GOOD
from tests.sim.stories.verbs import (
    CRASHING,
    MENDED,
    NEW_OPTIONS,
    STORAGES,
    events,
    exactly_until,
    leader,
    long_case,
    members,
    named,
    next_event,
    pass_time_without_the_operator,
    pods,
    put_certificates,
    record,
    restore,
    says,
    start,
    start_with_backup,
    versions,
    voters,
)

OLD = "v3.5.37"
NEW = "v3.6.18"


def test_a_spec_that_crashes_etcd_stops_at_the_first_member_and_costs_none_its_data(sim):
    start(sim, recovery={"replaceAfter": "20s"})
    before = members(sim)
    sim.user.edit(options=CRASHING)
    says(sim, "URL scheme must be")
    good = next(pod for pod in pods(sim) if pod.server)
    sim.faults.kill_etcd(good)
    sim.run(45)
    assert good in pods(sim) and sim.client.is_served
    sim.user.revert()
    sim.settle()
    assert members(sim) == before


@pytest.mark.parametrize(**STORAGES)
def test_a_spec_that_keeps_pods_unready_stops_at_the_first_member_and_can_be_taken_back(sim, storage):
    def with_sidecar():
        return sum(len(pod.body["spec"]["containers"]) > 1 for pod in pods(sim))

    start(sim, storage=storage)
    sim.user.edit(podTemplate=FAILING_SIDECAR)
    says(sim, "its Pod is not ready")
    sim.run(20)
    assert with_sidecar() == 1
    sim.user.revert()
    sim.settle()
    assert with_sidecar() == 0


@pytest.mark.parametrize("replicas", [1, 3])
def test_members_that_all_have_such_a_spec_get_the_corrected_one(sim, replicas):
    sim.user.apply(replicas=replicas, podTemplate=FAILING_SIDECAR)
    says(sim, "its Pod is not ready")
    sim.user.edit(podTemplate=None)
    sim.settle()
    assert [len(pod.body["spec"]["containers"]) for pod in pods(sim)] == [1] * replicas


@pytest.mark.parametrize(
    ("replicas", "first", "wrong", "right"),
    [(1, OLD, "v3.6.99", NEW), (3, NEW, "v3.5.99", OLD), long_case(3, NEW, "v3.7.99", NEW)],
)
def test_a_mistyped_version_can_be_corrected(sim, replicas, first, wrong, right):
    start(sim, replicas=replicas, version=first)
    sim.user.edit(version=wrong)
    says(sim, "cannot be pulled")
    sim.user.edit(version=right)
    sim.settle()
    assert versions(sim) == {right}


@pytest.mark.parametrize(("replicas", "seconds"), [long_case(1, 0), (1, 5), long_case(1, 8), long_case(3, 5)])
def test_an_upgrade_can_be_taken_back_at_any_moment_of_its_last_restart(sim, replicas, seconds):
    start(sim, replicas=replicas, version=OLD)
    sim.user.edit(version=NEW)
    for _ in range(replicas):
        next_event(sim, "Restart")
    sim.run(seconds)
    sim.user.edit(version=OLD)
    sim.run(0.3)
    pass_time_without_the_operator(sim, 15)  # the last member comes up unwatched
    sim.settle()
    assert versions(sim) == {OLD}


def test_a_cluster_whose_format_has_moved_on_after_all_is_downgraded_from_there(sim):
    def raise_format(state):
        state.minor = 6

    start(sim, version=OLD)
    sim.user.edit(version=NEW)
    for _ in range(2):
        next_event(sim, "Restart")
    sim.user.edit(version=OLD)
    exactly_until(sim, lambda: record(sim).version == OLD)
    sim.faults.stop_controller("cluster", 15)
    sim.world.raft.commit(leader(sim), raise_format)
    sim.faults.kill_etcd(next(pod for pod in pods(sim) if not pod.is_terminating and str(pod.server.version) == OLD))
    assert "downgrading from there" in next_event(sim, "VersionChange")["message"]
    sim.settle()
    assert versions(sim) == {OLD}


def test_a_wrong_spec_is_named_and_stops_no_healing_scaling_or_restore(sim):
    start_with_backup(sim)
    sim.user.edit(options={"data-dir": "/data"} | NEW_OPTIONS, replicas=4)
    sim.faults.lose_disk(sim.faults.pod(1))
    sim.until(lambda: len(events(sim, "Promote")) == 2)
    assert restore(sim).phase == "Succeeded"
    assert sim.reaches("Synchronized", "InvalidSpec").startswith("spec.options.data-dir: ")
    assert voters(sim) == named(0, 1, 2, 3)
    assert not any(pod.server.flags.get("election-timeout") == "1500" for pod in pods(sim) if pod.server)


def test_a_request_that_would_not_fit_into_the_record_is_refused(sim):
    start(sim, replicas=1)
    for kind in ("restore", "restart", "replace-member"):
        sim.user.request(kind, "x" + " " * 60_000 + "y")
        assert "longer than 2048" in next_event(sim, "RequestRefused")["message"]
    sim.settle()
    assert len(record(sim).model_dump_json()) < 2048


def test_while_a_certificate_is_wrong_no_member_is_restarted_added_replaced_or_restored(sim):
    put_certificates(sim)
    start_with_backup(sim, security={"tls": certificates.TLS}, recovery={"replaceAfter": "10s"})
    before = (pods(sim), members(sim))
    peer = certificates.secrets()["peer"]
    sim.user.put_secret("peer", peer | {"tls.key": certificates.authority(1)["tls.key"]})
    for change in ({"options": NEW_OPTIONS}, {"replicas": 4}):
        sim.user.edit(**change)
        sim.reaches("Synchronized", "BadCertificate")
    assert "could not start again" in restore(sim).message
    sim.faults.freeze_etcd(sim.faults.pod(2), FOR_GOOD)
    sim.run(45)
    assert (pods(sim)[:3], members(sim)) == before


@pytest.mark.parametrize(**STORAGES)
def test_a_step_of_peer_tls_that_breaks_a_member_can_be_taken_back(sim, storage):
    put_certificates(sim)
    start(sim, storage=storage, security=OPEN)
    before = {peer.urls for peer in members(sim).values()}
    sim.user.edit(security={"tls": {"peerSecret": "peer"}})
    exactly_until(sim, lambda: record(sim).peer_tls.scheme == "https")
    sim.user.edit(options=CRASHING)
    says(sim, "URL scheme must be")
    sim.user.edit(security={"tls": {"peerSecret": None}})
    next_event(sim, "PeerTLSChange")
    sim.user.edit(options=MENDED)
    sim.settle()
    assert {peer.urls for peer in members(sim).values()} == before
    assert not any(pod.server.peer_certificate for pod in pods(sim))


def test_an_explicit_quota_waits_for_its_volume(sim):
    start(sim, storage={"size": "1Gi"}, options={"quota-backend-bytes": 2**27})
    sim.faults.stall_expansions(FOR_GOOD)
    sim.user.edit(storage={"size": "16Gi"}, options={"quota-backend-bytes": 2**32})
    sim.run(300)
    assert [server.quota for server in sim.world.raft.servers] == [2**27] * 3
    assert "No member restarts" in sim.reaches("Synchronized", "ExpansionStalled")
    sim.faults.end()
    sim.settle()
    assert [server.quota for server in sim.world.raft.servers] == [2**32] * 3


def test_an_expansion_that_c09aafa_left_stalled_restarts_nobody(sim):
    start(sim, storage={"size": "1Gi"})
    sim.faults.stall_expansions(FOR_GOOD)
    sim.world.operator["cluster"].stop()
    sim.user.edit(storage={"size": "16Gi"})
    found = sim.world.api.get("ConfigMap", "team", "main-cluster-state")
    record = json.loads(found["metadata"]["annotations"][RECORD])
    del record["phase"]
    record |= {"format": 1, "volumeSize": "16Gi", "serial": record["serial"] + 1}  # as c09aafa saves it
    sim.world.api.patch(found, {"metadata": {"annotations": {RECORD: json.dumps(record)}}})
    before = pods(sim)
    sim.world.operator["cluster"].start()
    sim.run(300)
    assert pods(sim) == before


def test_status_says_when_members_have_formed_unseen_on_a_newer_etcd(sim):
    sim.user.apply(version="v3.7.5")
    next_event(sim, "EpochBegun")
    sim.faults.hide_members(60)
    sim.until(lambda: sim.client.is_served)
    sim.user.edit(version="v3.5.37")
    sim.until(lambda: "v3.5.37" in str(sim.world.api.get("StatefulSet", "team", "main")))
    for pod in pods(sim):
        sim.faults.delete_pod(pod)
    says(sim, "Go back to that spec.version")
    sim.user.revert()
    sim.settle()
