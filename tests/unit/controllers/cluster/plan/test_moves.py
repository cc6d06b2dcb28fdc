"""Joins, adoptions and changes of peer TLS, against the model."""

from dataclasses import replace
from random import Random

import pytest

from common.api.spec import Tls
from common.etcd.versions import Version
from controllers.cluster.plan import actions
from tests.support.model import BROKEN, PEER_TLS, URLS, World
from tests.support.model_faults import harm, inject_fault
from tests.support.model_moves import SOURCE, Aenix, Joined
from tests.support.stories import passes


def ask(world, **changes):
    world.desired = replace(world.desired, **changes)


def until(world, reason):
    return world.run(lambda action: getattr(action, "reason", "") == reason)


def storm(world, count, changes):
    """Our members suffer, and a member of the source is cut off for a while now and then."""
    random = world.random
    for _ in range(count):
        if random.random() < 0.04:
            ask(world, **random.choice(changes))
        if random.random() < 0.04:
            inject_fault(world)
        for ordinal in getattr(world, "source", ()):
            world.pods[ordinal].cut_off = random.random() < (0.8 if world.pods[ordinal].cut_off else 0.005)
        world.tick(chance=0.6)
        world.reconcile(crash=random.random() < 0.3)
    for pod in world.pods.values():
        pod.cut_off = False


@pytest.mark.parametrize("seed", range(40))
def test_a_join_ends_in_a_cutover_or_leaves_the_source_as_it_was(seed):
    random = Random(seed)
    world = Joined(random, size=random.choice([1, 2, 3, 3, 5]), persistent=seed % 4 > 0)
    source = dict(world.etcd.peers)
    changes = [{"replicas": size} for size in (1, 3, 5)] + [{"config": "a"}, {"config": "b"}, PEER_TLS]
    storm(world, 200, [*changes, {"replicas": 0}])
    ask(world, replicas=random.choice([1, 3]))
    until(world, "AwaitingCutover")
    assert world.leader >= SOURCE and world.record.join.serving == (len(source) > 1)
    if seed % 3 == 0:
        ask(world, replicas=0)
        until(world, "Withdrawn")
        assert world.etcd.peers == source and sorted(world.pods) == list(source)
        return
    ask(world, requests={"cutover": "yes"})
    storm(world, 100, changes)
    world.run()
    assert sorted(world.etcd.peers) == list(range(world.desired.replicas)) and len(world.epochs) == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda world: ask(world, version=Version(3, 7, 5)), "must be a 3.6 release"),
        (lambda world: ask(world, volume_size="4Gi"), "the quota of 1.0 GiB is below the source's 2.0 GiB"),
        (lambda world: setattr(world, "settings", (1, True)), "auth-token must be jwt"),
        (lambda world: harm(world, SOURCE, "cut off"), "the source's old-100 is not healthy"),
        (lambda world: ask(world, certificate_faults={0: "it has expired"}), "it has expired"),
    ],
)
def test_nothing_joins_while_a_check_fails(change, cause):
    world = Joined(Random(0))
    change(world)
    assert cause in world.run(lambda action: isinstance(action, actions.Wait)).why
    assert not world.record.epoch and list(world.etcd.peers) == world.source


def test_a_source_that_shrinks_stays_a_quorum_by_itself():
    world = Joined(Random(0))
    until(world, "AwaitingCutover")
    for left in ([0, SOURCE, SOURCE + 1], [SOURCE]):
        world.catch_up()
        del world.etcd.peers[world.source[-1]]
        until(world, "AwaitingCutover")
        assert sorted(world.etcd.voters) == left


def test_a_source_that_is_removed_by_hand_never_gets_our_clients_back():
    world = Joined(Random(0))
    until(world, "AwaitingCutover")
    world.catch_up()
    world.etcd.peers = {ordinal: peer for ordinal, peer in world.etcd.peers.items() if ordinal < SOURCE}
    world.run(lambda action: action is None or (world.record.join and not world.record.join.serving))
    assert not world.record.join and sorted(world.etcd.voters) == [0, 1, 2]


def test_a_join_that_cannot_begin_can_be_corrected_or_withdrawn():
    world = Joined(Random(0), volume_size="1Gi", storage_class="growing")
    world.run(lambda _: len(world.volumes) == 6)
    ask(world, replicas=0)
    until(world, "Withdrawn")
    ask(world, replicas=3, volume_size="8Gi")
    until(world, "Join")
    assert world.volumes[0].size == 2**33


@pytest.mark.parametrize("moment", ["RestoreRequested", "Restoring"])
def test_a_restore_ends_when_the_source_comes_back(moment):
    world = Joined(Random(0))
    until(world, "AwaitingCutover")
    world.catch_up()
    for reason in (moment, "RestoreFailed"):
        for ordinal in world.source:
            harm(world, ordinal, "cut off")
        ask(world, requests={"restore": "latest"})
        action = until(world, reason)
    assert "split" in action.why and until(world, "AwaitingCutover") and len(world.epochs) == 1


def test_peer_tls_that_cannot_change_is_not_called_synchronized():
    world = World(Random(0))
    world.run()
    world.etcd.peers[1] = replace(world.etcd.peers[1], url="http://elsewhere:2380")
    ask(world, **PEER_TLS)
    assert "m-1 has the peer URL http://elsewhere" in until(world, "ForeignMember").why


def test_a_cutover_removes_a_dead_member_and_one_that_adds_itself_again():
    world = Joined(Random(0), replicas=5)
    until(world, "AwaitingCutover")
    harm(world, SOURCE, "cut off")
    ask(world, requests={"cutover": "yes"})
    world.run(lambda _: len(world.source) == 1)
    world.add(SOURCE, "http://old-0:2380", world.record.peer_tls)
    world.run()
    assert sorted(world.etcd.peers) == [0, 1, 2, 3, 4]


def test_no_restore_splits_a_source_that_runs_and_none_is_automatic():
    world = Joined(Random(0), recover=True)
    until(world, "AwaitingCutover")
    ask(world, requests={"restore": "latest"})
    assert "split" in until(world, "RestoreFailed").why
    world.catch_up()
    for ordinal in world.source:
        del world.pods[ordinal]
    for _ in range(50):
        world.tick(1)
        last = world.reconcile()
    assert last.reason == "NoQuorum" and len(world.epochs) == 1 and not world.record.has_open_restore
    ask(world, requests={"restore": "survivor"})
    world.run()
    assert sorted(world.etcd.peers) == [0, 1, 2] and not world.record.join


def test_a_learner_that_was_told_of_an_older_membership_is_added_again():
    world = World(Random(0))
    world.run()
    ask(world, replicas=5)
    first = until(world, "Join")
    del world.etcd.peers[1]
    world.data(1).expelled = True
    assert "has changed before it could start" in until(world, "Remove").why
    world.run()
    assert first.ordinal in world.etcd.voters


@pytest.mark.parametrize("seed", range(30))
def test_an_adoption_waits_for_its_request_and_then_keeps_every_write(seed):
    world = Aenix(Random(seed), replicas=[1, 3, 3, 5, 3][seed % 5], persistent=seed % 3 > 0)
    ids = {ordinal: peer.id for ordinal, peer in world.etcd.peers.items()}
    until(world, "AwaitingAdoption")
    ask(world, requests={"adopt": "yes"})
    until(world, "Adopting")
    assert world.backup_taken_for
    if seed % 2:
        storm(world, 200, [{"config": "a"}, PEER_TLS, {"replicas": 3}])
    world.run()
    assert all(pod.template for pod in world.pods.values()) and not world.record.adopting and len(world.epochs) == 1
    if world.desired.persistent and not seed % 2:
        assert {ordinal: peer.id for ordinal, peer in world.etcd.peers.items()} == ids
    wanted = ("https", "Secret" if world.desired.tls.peer_secret else "SelfSigned")
    assert {pod.peer_tls for pod in world.pods.values()} == {wanted}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda world: ask(world, version=Version(3, 7, 5)), "adopt first"),
        (lambda world: ask(world, invalid="spec.options.name: no"), "spec.options.name"),
        (lambda world: ask(world, volume_size="20Gi"), "m-0 would be replaced"),
        (lambda world: ask(world, replicas=1), "there are 3 members"),
        (lambda world: ask(world, paused=True), "spec.paused"),
        (lambda world: harm(world, 1, "cut off"), "m-1: it does not answer"),
        (lambda world: setattr(world.pods[0], "version", Version(3, 6, 1)), "differ in their versions"),
    ],
)
def test_nothing_is_adopted_while_something_is_in_the_way(change, cause):
    world = Aenix(Random(0), requests={"adopt": "yes"})
    change(world)
    assert cause in until(world, "AwaitingAdoption").why and world.record.unmanaged


@pytest.mark.parametrize("persistent", [True, False])
def test_a_step_of_peer_tls_that_breaks_a_member_can_be_taken_back(persistent):
    world = World(Random(0), persistent=persistent)
    world.run()
    ask(world, **PEER_TLS)
    world.run(lambda _: world.record.peer_tls.scheme == "https")
    ask(world, config=BROKEN)
    world.run(lambda _: any(pod.broken and pod.stage == "down" for pod in world.pods.values()))
    ask(world, peer_urls=URLS, tls=Tls())
    until(world, "PeerTLSChange")
    ask(world, config="mended")
    world.run()
    assert {peer.urls[0] for peer in world.etcd.peers.values()} == set(URLS[:3]) and world.record.tls == Tls()


def source_comes_back_empty(**desired):
    world = Joined(Random(0), **desired)
    until(world, "AwaitingCutover")
    world.catch_up()
    world.restart_source_empty()
    return world


@pytest.mark.parametrize("persistent", [True, False])
@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("change", [{}, {"replicas": 0}, {"requests": {"cutover": "yes"}}, {"recover": True}])
def test_a_source_that_comes_back_empty_costs_none_of_our_data(size, persistent, change):
    world = source_comes_back_empty(size=size, persistent=persistent)
    before = [world.data(ordinal) for ordinal in range(size)]
    ask(world, **change)
    last = passes(world)[-1]
    assert [world.data(ordinal) for ordinal in range(size)] == before
    assert not any(volume.deleting for volume in world.volumes.values())
    assert last.reason == "QuorumLost" and not world.record.has_data


def test_a_learner_that_got_its_data_while_the_operator_was_away_is_not_taken_for_empty():
    world = Joined(Random(0), size=1)
    world.refused.add(actions.AddLearner)
    world.run(lambda _: 0 in world.record.discardable)
    world.refused.clear()
    until(world, "Join")
    for _ in range(5):
        world.tick(1)
    world.restart_source_empty()
    assert passes(world)[-1].reason == "QuorumLost" and world.data(0)


def test_the_survivor_takes_over_from_a_source_that_came_back_empty():
    world = source_comes_back_empty()
    written = world.etcd.acknowledged
    assert "restore=survivor" in until(world, "QuorumLost").why
    ask(world, requests={"restore": "survivor"})
    world.run()
    assert sorted(world.etcd.voters) == [0, 1, 2] and world.etcd.acknowledged > written and not world.record.join


def test_the_only_copy_on_a_learner_is_not_replaced_without_a_word():
    world = source_comes_back_empty(size=1)
    assert "etcdctl snapshot save" in until(world, "QuorumLost").why
    ask(world, requests={"restore": "latest"})
    assert "m-0" in until(world, "AwaitingSafetyBackup").why


def test_a_join_begins_again_once_the_volumes_that_the_source_forgot_are_deleted():
    world = source_comes_back_empty()
    assert "delete pvc data-m-0 data-m-1 data-m-2" in until(world, "QuorumLost").why
    for ordinal in range(3):
        world.volumes[ordinal].deleting = True
    world.go_on_with_the_empty_source()
    until(world, "AwaitingCutover")
    assert world.record.has_data


def deleted_before_adoption(**desired):
    world = Aenix(Random(0))
    until(world, "AwaitingAdoption")
    world.etcd.minor = 5
    world.delete_and_apply()
    ask(world, **desired)
    return world


@pytest.mark.parametrize("replicas", [1, 3])
@pytest.mark.parametrize("loses_a_volume", [False, True])
def test_the_volumes_of_an_aenix_cluster_that_was_deleted_are_taken_up(replicas, loses_a_volume):
    world = deleted_before_adoption(replicas=replicas)
    etcd = world.etcd
    if loses_a_volume:
        del world.volumes[1]
    world.run()
    assert list(world.epochs.values()) == [etcd] and sorted(etcd.voters) == list(range(replicas))
    assert {(pod.version, pod.peer_tls) for pod in world.pods.values()} == {(Version(3, 5, 12), world.peer_tls)}


def test_no_other_minor_version_starts_on_the_volumes_that_were_left():
    world = deleted_before_adoption(version=Version(3, 6, 18))
    assert "a 3.5 release" in until(world, "UnsafeVersion").why
    ask(world, version=Version(3, 5, 37))
    world.run()
    assert world.has_quorum and len(world.epochs) == 1
