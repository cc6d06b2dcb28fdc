"""What kubectl, Helm and Flux see, and the mistakes that their users make."""

import pytest

from tests.sim import certificates
from tests.sim.faults import FOR_GOOD
from tests.sim.sites import sites
from tests.sim.stories.verbs import (
    CRASHING,
    MENDED,
    back_up,
    events,
    next_event,
    pods,
    put_certificates,
    start,
    start_with_backup,
)
from tests.sim.user import S3


def progress(sim):
    return [type for type in ("Reconciling", "Stalled") if sim.user.condition(type).status == "True"]


def stalls(sim):
    """Gathers each generation at which Helm would have given up."""
    generations = set()

    def note(*_):
        cluster = sim.user.cluster
        if cluster and "Stalled" in progress(sim):
            generations.add(cluster.status.observed_generation)

    sim.world.api.listeners.append(note)
    return generations


def drill(sim):
    """Returns BackupVerified when the drill has ended."""
    sim.user.request_anew("drill")
    sim.until(lambda: not sim.user.cluster.open_request("drill"))
    return sim.user.condition("BackupVerified")


@pytest.mark.parametrize("replicas", [1, pytest.param(3, marks=pytest.mark.long)])
def test_a_cluster_that_cannot_start_is_stalled_until_its_spec_is_mended(sim, replicas):
    stalled = stalls(sim)
    sim.user.apply(replicas=replicas, options=CRASHING)
    sim.until(lambda: progress(sim) == ["Reconciling"], within=5)
    sim.until(lambda: progress(sim) == ["Stalled"], within=90)
    sim.user.edit(options=MENDED)
    assert not progress(sim.settle()) and stalled == {1}


@pytest.mark.long
@pytest.mark.parametrize("replicas", [1, 3])
def test_a_rollback_of_a_spec_that_broke_a_member_is_never_stalled(sim, replicas):
    start(sim, replicas=replicas)
    stalled = stalls(sim)
    sim.user.edit(options=CRASHING)
    sim.until(lambda: progress(sim) == ["Stalled"], within=120)
    sim.user.edit(options=MENDED)
    assert not progress(sim.settle()) and stalled == {2}


def test_new_resources_restart_a_lone_member_and_that_is_never_stalled(sim):
    start(sim, replicas=1)
    seen = set()
    sim.world.api.listeners.append(lambda *_: seen.update(progress(sim)))
    sim.user.edit(resources={"limits": {"memory": "2Gi"}})
    sim.settle()
    assert pods(sim)[0].body["spec"]["containers"][0]["resources"]["limits"] == {"memory": "2Gi"}
    sim.user.edit(replicas=0)
    sim.settle()
    assert seen == {"Reconciling"} and not progress(sim)
    sim.user.edit(labels={"team": "a"})
    sim.until(lambda: all(c.observed_generation == sim.user.cluster.generation for c in sim.user.status.conditions), 15)
    assert sim.user.status.health.state == "Hibernating"


def test_a_misspelled_flag_costs_a_lone_member_nothing(sim):
    start(sim, replicas=1)
    before = pods(sim)
    sim.user.edit(options={"snapshot-cuont": 5000})
    assert "Did you mean snapshot-count?" in sim.reaches("Stalled", "InvalidSpec")
    sim.run(20)
    assert pods(sim) == before and sim.client.is_served


def test_the_columns_show_what_another_controller_has_found(sim):
    start(sim, replicas=1, backup={"s3": S3})
    sim.until(lambda: sim.user.status.health.state == "Healthy", within=1)
    sim.faults.stop_store(100)
    sim.user.request_anew("backup")
    sim.until(lambda: sim.user.condition("BackupReady").status == "False")
    sim.until(lambda: sim.user.status.health.reason == sim.user.condition("BackupReady").reason, within=2)
    assert sim.user.status.health.state == "Degraded"


def test_an_annotation_that_does_nothing_has_an_event(sim):
    start_with_backup(sim, replicas=1)
    sim.user.request("bakup", "now")
    assert "Did you mean etcd.aenix.io/backup?" in next_event(sim, "UnknownRequest")["message"]
    sim.user.request("backup", "second")
    sim.settle().run(1)
    assert not events(sim, "RequestIgnored")
    sim.user.request("backup", "first")
    assert "#2" in next_event(sim, "RequestIgnored")["message"]
    for kind in ("backup", "defrag", "drill"):
        sim.user.request(kind, "x" * 50_000)
        assert "longer than 2048" in next_event(sim, "RequestRefused")["message"]
    sim.run(15)
    assert "xxx" not in str(sim.user.cluster.raw["status"]) and len(events(sim, "UnknownRequest")) == 1


def test_a_drill_on_request_needs_no_schedule_and_its_outcome_outlasts_an_edit(sim):
    start(sim, replicas=1)
    assert not drill(sim).reason
    assert "there is no spec.backup" in events(sim, "RequestRefused")[0]["message"]
    sim.user.edit(backup={"s3": S3})
    back_up(sim)
    assert drill(sim).reason == "DrillPassed"
    sim.user.edit(labels={"team": "a"})
    sim.settle()
    verified = sim.user.condition("BackupVerified")
    assert (verified.status, verified.observed_generation) == ("True", sim.user.cluster.generation)
    sim.faults.stop_store(100)
    assert drill(sim).reason == "DrillFailed"
    sim.user.request("drill", None)
    sim.until(lambda: not sim.user.condition("BackupVerified").reason, within=5)
    assert not sim.world.api.list("Job")


@pytest.mark.long
def test_a_standby_is_at_rest_and_drills_on_request_and_one_that_waits_for_its_turn_is_reconciling():
    with sites() as both:
        both.start(replicas=1)
        _, west = both
        both.until(lambda: west.user.condition("StandbyReady").status == "True")
        west.user.edit(labels={"team": "a"})
        west.user.request("drill", "now")
        both.until(lambda: west.user.status.backup.drill_request == "now")
        both.until(lambda: {c.observed_generation for c in west.user.status.conditions} == {2}, 30)
        assert west.user.condition("BackupVerified").status == "True"
        assert (progress(west), west.user.status.health.state) == ([], "Standby")
        west.user.edit(standby=False)
        both.until(lambda: west.user.condition("Reconciling").reason == "AwaitingHandover")
        assert progress(west) == ["Reconciling"]


def test_a_secret_that_comes_after_its_cluster_fails_no_install(sim):
    stalled = stalls(sim)
    sim.user.apply(replicas=1, security={"tls": certificates.TLS})
    assert "does not exist" in sim.reaches("Reconciling", "InvalidSpec", within=20)
    put_certificates(sim)
    assert not progress(sim.settle()) and not stalled


def test_a_store_and_a_node_that_come_after_their_cluster_fail_no_install(sim):
    stalled = stalls(sim)
    sim.faults.stop_store(FOR_GOOD)
    sim.user.apply(replicas=1, backup={"s3": S3})
    sim.reaches("Reconciling", "StoreUnavailable", within=60)
    sim.faults.end()
    sim.faults.leave_no_room(0, FOR_GOOD)
    sim.faults.delete_pod(sim.faults.pod(0))
    sim.reaches("Reconciling", "MemberStuck", within=120)
    sim.faults.end()
    assert not progress(sim.settle()) and not stalled


@pytest.mark.long
def test_a_new_spec_has_five_minutes_of_its_own(sim):
    sim.faults.stop_store(FOR_GOOD)
    sim.user.apply(replicas=1, backup={"s3": S3})
    sim.run(280)
    sim.user.edit(labels={"team": "a"})
    sim.run(280)
    assert progress(sim) == ["Reconciling"]
    sim.until(lambda: progress(sim) == ["Stalled"], within=100)


def test_keys_that_come_after_a_rebuild_fail_no_install(sim):
    start_with_backup(sim, replicas=1)
    keys = sim.user.secret(S3["credentialsSecret"])
    sim.user.delete_everything()
    sim.user.delete("Secret", S3["credentialsSecret"])
    sim.run(10)
    stalled = stalls(sim)
    sim.user.apply(bootstrap={"restore": {}})
    sim.reaches("Reconciling", "RestoreRefused", within=60)
    sim.user.put_secret(S3["credentialsSecret"], {name: value.decode() for name, value in keys.items()})
    assert not progress(sim.settle()) and not stalled
