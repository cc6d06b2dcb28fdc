"""No restore and no change keeps a cluster down or loses its data, whatever the cluster around it does."""

from dataclasses import replace
from datetime import timedelta
from random import Random

import pytest

from common.api.record import Restore
from common.api.spec import BootstrapRestore
from common.api.status import Prepared
from common.etcd.versions import Version
from controllers.cluster.plan import actions, plan
from controllers.cluster.plan.state import Blocker
from controllers.cluster.resources.config_map import gate_config
from tests.support.model import FLAPPING, MUTE, UNREADY, World
from tests.support.stories import ask, passes, reaches, running


def restoring(world, point="latest"):
    ask(world, requests={"restore": point})
    world.run(lambda _: world.record.swap)
    return world


def serves_again(world):
    """How long the cluster was down until the restore had ended and a quorum was back."""
    down = timedelta()
    for _ in range(1000):
        passes(world, 1)
        down += timedelta(seconds=2) * (not world.has_quorum)
        if world.has_quorum and not world.record.has_open_restore:
            return down
    raise AssertionError(f"it stays down: {world.story[-3:]}")


def obstruct(world, how, ordinal):
    if how == "a Pod stays Terminating" and ordinal in world.pods:
        world.pods[ordinal].stuck = world.now
    elif how == "a gate crashes":
        world.crashing.add(ordinal)
    elif how == "a node is cordoned":
        world.cordoned.add(ordinal)
    elif how == "Pods are mutated":
        world.mutates = True
    elif how == "deletes are refused":
        world.refused.add(actions.RestartPods)
    elif how == "permits are refused":
        world.refused.add(actions.SetPermits)
    elif how == "the request is taken away":
        ask(world, requests={})


OBSTACLES = ["a Pod stays Terminating", "a gate crashes", "a node is cordoned", "deletes are refused"]
OBSTACLES += ["Pods are mutated", "permits are refused", "the request is taken away"]


@pytest.mark.parametrize("moment", range(12))
@pytest.mark.parametrize("how", OBSTACLES)
def test_from_every_state_of_a_restore_the_cluster_serves_again_and_unless_it_succeeded_with_every_write(how, moment):
    world = running()
    world.random = Random(moment)
    ask(world, requests={"restore": "latest"})
    reaches(world, "RestoreRequested")
    for _ in range(moment):
        world.tick(0.8)
        world.reconcile(crash=world.random.random() < 0.3)
    obstruct(world, how, world.random.randrange(3))
    assert serves_again(world) < timedelta(minutes=15)
    assert len(world.epochs) == 1 + (world.record.restore.phase == "Succeeded")


@pytest.mark.parametrize("dead_for", [0, 60])
def test_a_restore_beside_a_dead_node_stops_no_member_that_serves(dead_for):
    world = running()
    world.pods[2].stuck = world.now - timedelta(seconds=dead_for)
    serving = [world.pods[0], world.pods[1]]
    ask(world, requests={"restore": "latest"})
    assert "kubectl delete pod m-2 --force" in reaches(world, "RestoreFailed").why
    assert not any(pod.terminating for pod in serving)


def test_a_gate_that_crashes_brings_the_old_data_back_within_a_minute():
    world = running()
    world.crashing = {0, 1, 2}
    assert serves_again(restoring(world)) < timedelta(minutes=1)
    assert "OOMKilled" in world.record.restore.message and len(world.epochs) == 1


@pytest.mark.parametrize("paused", [False, True])
def test_taking_the_request_away_ends_a_swap(paused):
    world = restoring(running())
    world.run(lambda action: isinstance(action, actions.SetPermits))
    ask(world, requests={}, paused=paused)
    assert "cancelled" in world.reconcile().why and not world.record.swap


def test_a_cluster_that_is_made_again_without_the_request_goes_on_with_its_swap():
    world = restoring(running(cluster_uid="first"))
    ask(world, requests={}, cluster_uid="second")
    world.run()
    assert world.record.restore.phase == "Succeeded"


def test_stopped_empty_dirs_go_on_without_the_request_as_nothing_else_is_left():
    world = restoring(running(persistent=False))
    world.run(lambda action: isinstance(action, actions.RestartPods))
    ask(world, requests={})
    world.run()
    assert world.record.restore.phase == "Succeeded"


@pytest.mark.parametrize("point", ["latest", "latest --skip-safety-backup #1"])
def test_a_serving_cluster_is_swapped_without_a_safety_backup_only_on_request(point):
    world = running()
    world.safety_backups = False
    ask(world, requests={"restore": point})
    if point == "latest":
        assert "latest --skip-safety-backup" in reaches(world, "AwaitingSafetyBackup").why
        assert not world.record.swap
    else:
        world.run()
        assert (world.record.restore.point, world.record.restore.phase) == ("latest", "Succeeded")


def one_ahead_on_a_cordoned_node():
    """m-0 has every write, m-1 lags, and m-2 is gone."""
    world = running()
    passes(world, 5)
    world.data(0).writes, world.data(1).writes = world.etcd.acknowledged, 3
    world.volumes[2].deleting = world.pods[2].terminating = world.pods[1].cut_off = True
    world.cordoned = {0, 2}
    return world


def ask_for_the_survivor(world, point="survivor"):
    ask(world, requests={"restore": point})
    world.run(lambda _: world.record.swap)


def test_a_survivor_that_is_known_to_be_behind_is_not_chosen_unasked():
    world = one_ahead_on_a_cordoned_node()
    ask_for_the_survivor(world)
    assert "restore=survivor --member=m-1#" in reaches(world, "SurvivorUnavailable").why
    reaches(world, "RestoreFailed")
    ask_for_the_survivor(world, "survivor#2")  # m-0 no longer answers, and what it said still counts
    reaches(world, "SurvivorUnavailable")
    world.cordoned = set()
    world.run()
    assert world.record.restore.phase == "Succeeded"


@pytest.mark.parametrize("point", ["survivor", "survivor --member=M-1"])
def test_a_volume_that_was_never_looked_at_is_deleted_only_by_a_person(point):
    world = one_ahead_on_a_cordoned_node()
    if point == "survivor":
        world.pods[0].terminating, world.never_seen = True, {0}
    ask_for_the_survivor(world, point)
    reaches(world, "Restored")
    volume, world.cordoned = world.volumes[0], {0}
    reaches(world, "VolumeKept")
    assert sorted(world.etcd.voters) == [1, 2] and "m-0" in world.record.restore.caveat
    world.cordoned = set()
    passes(world)
    assert world.volumes[0] is volume and not volume.deleting
    volume.deleting = True
    world.run()
    assert sorted(world.etcd.voters) == [0, 1, 2]


@pytest.mark.parametrize("persistent", [True, False])
@pytest.mark.parametrize("config", [UNREADY, FLAPPING])
def test_a_spec_that_keeps_pods_unready_stops_at_the_first_member_and_can_be_taken_back(config, persistent):
    world = running(persistent=persistent)
    ask(world, config=config)
    passes(world, 200)
    assert [pod.config for pod in world.pods.values()].count(config) == 1
    ask(world, config="")
    world.run()
    assert all(pod.ready and not pod.config for pod in world.pods.values())


@pytest.mark.parametrize(("replicas", "at_bootstrap"), [(1, False), (3, False), (3, True)])
@pytest.mark.parametrize("config", [UNREADY, MUTE])
def test_members_that_all_have_such_a_spec_get_the_corrected_one(config, replicas, at_bootstrap):
    world = World(Random(0), replicas=replicas) if at_bootstrap else running(replicas=replicas)
    ask(world, config=config)
    passes(world, 200)
    ask(world, config="")
    world.run()
    assert all(pod.ready and not pod.config for pod in world.pods.values())


@pytest.mark.parametrize("replicas", [1, 3])
@pytest.mark.parametrize("moment", range(6))
def test_an_upgrade_can_be_taken_back_at_any_moment_of_its_last_restart(replicas, moment):
    old, new = Version(3, 5, 37), Version(3, 6, 18)
    world = running(version=old, replicas=replicas)
    ask(world, version=new)
    world.run(lambda _: all(pod.version == new or pod.terminating for pod in world.pods.values()))
    for _ in range(moment):
        world.tick(1)
    ask(world, version=old)
    world.reconcile()
    for _ in range(4):  # the last member comes up unwatched
        world.tick(1)
    world.run()
    assert {pod.version for pod in world.pods.values()} == {old}


def test_a_cluster_whose_format_has_moved_on_after_all_is_downgraded_from_there():
    old, new = Version(3, 5, 37), Version(3, 6, 18)
    world = running(version=old)
    ask(world, version=new)
    world.run(lambda _: sum(pod.version == new and pod.ready for pod in world.pods.values()) == 2)
    ask(world, version=old)
    world.run(lambda _: world.record.version == str(old))
    world.etcd.minor = new.minor
    for pod in world.pods.values():
        pod.terminating = pod.version == old
    world.run()
    assert {pod.version for pod in world.pods.values()} == {old}


HOME, COPY = (
    tuple(f"http://m-{ordinal}.m-headless.{namespace}.svc:2380" for ordinal in range(9))
    for namespace in ("production", "copy")
)


def test_a_copy_is_held_until_it_is_made_a_cluster_of_its_own():
    world = running(peer_urls=HOME, recover=True)
    ask(world, peer_urls=COPY)
    passes(world)
    assert {pod.stage for pod in world.pods.values()} == {"gate"}
    action = world.reconcile()
    assert action.reason == "CopiedData" and "production/m" in action.why and "restore=survivor#" in action.why
    ask(world, requests={"restore": "survivor"})
    world.run()
    assert (world.record.peer_url, world.record.copied_from, len(world.etcd.voters)) == (COPY[0], "", 3)


@pytest.mark.parametrize(("copies", "held"), [(3, True), (1, False)])
def test_gates_tell_of_a_copy_whose_record_was_lost_but_one_odd_volume_stops_nobody(copies, held):
    world = running(peer_urls=COPY)
    for ordinal in range(copies):
        world.pods[ordinal].stage = "gate"
    members = [
        replace(m, gate=replace(m.gate, copied_from="production/m")) if m.gate else m for m in world.observe().members
    ]
    action = plan(world.desired, replace(world.observe(), members=tuple(members)))
    assert action.reason == "CopiedData" if held else "not this cluster's" in action.why


def test_a_wrong_spec_is_named_and_stops_no_healing_scaling_or_restore():
    world = running()
    ask(world, invalid="spec.options.x: wrong", config="never applied", replicas=5, requests={"restore": "latest"})
    world.applied_config, template = world.desired.config, world.record.template
    world.volumes[1].deleting = world.pods[1].terminating = True
    world.run(lambda _: world.record.restore and not world.record.has_open_restore)
    action = passes(world)[-1]
    assert (action.reason, action.why) == ("InvalidSpec", "spec.options.x: wrong.")
    assert (len(world.etcd.voters), world.record.restore.phase, world.record.template) == (5, "Succeeded", template)


def test_a_restore_waits_for_a_pvc_that_cannot_be_told_of_it():
    world = running()
    ask(world, requests={"restore": "latest"})
    world.run(lambda _: world.record.restore and world.applied == world.record)
    world.tick(1)
    action = plan(world.desired, replace(world.observe(), blockers=(Blocker("ObjectRefused", "No.", "restores"),)))
    assert (type(action), action.why) == (actions.Wait, "No. The restore waits until that is resolved.")


@pytest.mark.parametrize("kind", ["restore", "restart", "replace-member"])
def test_a_request_that_would_not_fit_into_the_record_is_refused(kind):
    world = running()
    ask(world, requests={kind: "x" + " " * 60_000 + "y"})
    assert "longer than 2048" in reaches(world, "RequestRefused").why
    world.run()
    assert len(world.record.model_dump_json()) < 2048


def test_founding_empty_for_want_of_a_backup_warns_and_says_where_it_looked():
    world = World(Random(0), bootstrap=BootstrapRestore(if_missing="Empty"))
    reaches(world, "RestoreRequested")
    world.prepared = Prepared(id=world.record.restore.id, missing=True, error="there is no backup under s3://b/t/m/")
    action = reaches(world, "Founding")
    assert action.warning and "s3://b/t/m/" in action.why


def test_hibernation_waits_until_the_data_has_left_a_pvc_that_is_being_deleted():
    world = running(replicas=1)
    world.volumes[0].deleting = True
    ask(world, replicas=0)
    world.run()
    assert not world.pods
    ask(world, replicas=1)
    world.run()
    assert len(world.epochs) == 1


@pytest.mark.parametrize("point", ["survivor", "latest"])
def test_no_restore_stops_a_member_whose_pvc_would_go_with_its_pod(point):
    world = running(replicas=3 if point == "survivor" else 1)
    world.volumes[0].deleting = True
    if point == "survivor":
        world.volumes[1].deleting = world.pods[1].terminating = world.pods[2].terminating = True
        world.cordoned = {2}
    ask(world, requests={"restore": point})
    assert "Nothing was stopped" in reaches(world, "RestoreFailed").why
    assert world.intact(0)


def test_a_corrected_spec_reaches_members_that_keep_crashing_beside_one_that_no_node_takes():
    world = running()
    world.cordoned, world.pods[0].terminating = {0}, True
    for pod in (world.pods[1], world.pods[2]):
        pod.stage, pod.broken = "down", True
    passes(world, 3)
    ask(world, config="more memory")
    world.run(lambda _: world.has_quorum)


def test_a_learner_that_cannot_bootstrap_a_cluster_is_passed_over_and_its_volume_kept():
    world = one_ahead_on_a_cordoned_node()
    world.cordoned = set()
    ask_for_the_survivor(world)
    world.run(lambda _: world.record.swap.initial_members == [0] and world.applied == world.record)
    for pod in world.pods.values():
        pod.gate_config = gate_config(world.record)
    first, *others = world.observe().members
    first = replace(first, gate=replace(first.gate, damaged=True, no_vote=True, error="removed all voters"))
    record = plan(world.desired, replace(world.observe(), members=(first, *others))).record
    assert (record.swap.initial_members, record.kept) == ([1], [0])


def test_a_record_that_missed_the_beginning_of_its_epoch_learns_it_from_the_volumes():
    world = restoring(running())
    before = world.record
    world.run()
    epoch, world.record = world.record.epoch, before
    for ordinal, pod in world.pods.items():
        world.pods[ordinal] = replace(pod, stage="gate", gate_config=gate_config(before), permit=None)
    world.applied = before
    assert plan(world.desired, world.observe()).record.epoch == epoch


def test_a_record_that_missed_a_growth_starts_every_member_that_has_a_volume():
    world = running()
    world.record = world.record.model_copy(update={"size": 1, "voters": [0]})
    world.applied, world.pods = world.record, {}
    world.run()
    assert world.record.voters == [0, 1, 2]


def test_a_survivor_is_found_beside_a_pod_whose_volume_never_attaches():
    world = running()
    world.volumes[1].deleting = world.pods[1].terminating = world.pods[2].terminating = True
    world.unattachable, world.never_seen = {2}, {2}
    passes(world, 5)
    ask_for_the_survivor(world)
    reaches(world, "Restored")
    assert world.record.kept == [2]


def test_a_backup_is_not_restored_over_a_kept_volume():
    world = one_ahead_on_a_cordoned_node()
    ask_for_the_survivor(world, "survivor --member=m-1")
    reaches(world, "Restored")
    world.cordoned = set()
    reaches(world, "VolumeKept")
    ask(world, requests={"restore": "latest"})
    assert "data-m-0" in reaches(world, "RestoreFailed").why


def test_recover_tries_again_for_a_later_loss_in_the_same_epoch():
    world = running(recover=True)
    failed = Restore(id=f"{world.record.epoch}-survivor", point="survivor", phase="Failed", automatic=True)
    world.record = world.record.model_copy(update={"restore": failed})
    world.run()
    for ordinal in (0, 1):
        world.volumes[ordinal].deleting = world.pods[ordinal].terminating = True
    reaches(world, "Restored")


def test_a_storage_class_that_does_not_exist_is_named_at_bootstrap():
    world = World(Random(0), storage_class="mistyped")
    world.cordoned = {0, 1, 2}
    passes(world)
    unbound = tuple(replace(m, pvc=m.pvc and replace(m.pvc, capacity=0)) for m in world.observe().members)
    assert "class 'mistyped' does not exist" in plan(world.desired, replace(world.observe(), members=unbound)).why
