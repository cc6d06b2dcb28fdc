"""Two sites that share a folder: handovers, takeovers, and what gets in their way."""

import pytest

from tests.sim import moves
from tests.sim.advice import Advice
from tests.sim.faults import FOR_GOOD
from tests.sim.sites import FIRST, SECOND, SMALL, STORES, says, serves_alone, sites
from tests.sim.stories.verbs import data, events, leader, long_case, record


@pytest.fixture
def count():
    return 2


@pytest.fixture
def both(count):
    with sites(count=count) as simulated:
        simulated.start(**SMALL)
        yield simulated
        print(*simulated.world.trace[-120:], sep="\n")


def test_a_standby_serves_nothing_verifies_and_says_what_a_takeover_would_lose(both):
    east, west = both
    assert "lose what the other site has written after" in says(both, west, "StandbyReady", "Verified")
    assert west.user.condition("Ready").reason == "Standby"
    assert west.user.condition("Synchronized").status == "True"
    assert not west.world.api.list("PersistentVolumeClaim")
    east.client.is_idle = True
    both.run(200)
    assert west.user.status.site.newest_revision == leader(east).state.revision
    west.promises.writes.clear()
    both.run(100)
    assert west.promises.writes == []


@pytest.mark.parametrize("first", [long_case("the old site"), "the new site"])
def test_a_move_there_and_back_keeps_every_write_and_lease(both, first):
    east, west = both
    east.client.take_a_lease()
    leases = set(leader(east).state.leases)
    for old, new in ((east, west), (west, east)):
        if first == "the old site":
            old.user.edit(standby=True)
            assert "lose nothing" in says_sealed(both, new)
            new.user.edit(standby=False)
        else:
            new.user.edit(standby=False)
            says(both, new, "Ready", "AwaitingHandover")
            both.run(30)
            assert both.serving == [old]
            old.user.edit(standby=True)
        serves_alone(both, new)
        assert both.acknowledged.keys() <= leader(new).state.keys.keys()
        assert set(leader(new).state.leases) == leases != set()
        says(both, old, "StandbyReady", "Verified")


def says_sealed(both, site):
    both.until(lambda: "sealed" in site.user.condition("StandbyReady").message)
    return site.user.condition("StandbyReady").message


def test_a_point_from_the_other_sites_time_restores_after_the_move_back(both):
    east, west = both
    east.user.edit(standby=True)
    west.user.edit(standby=False)
    serves_alone(both, west)
    revision = west.client.write()
    east.user.edit(standby=False)
    west.user.edit(standby=True)
    serves_alone(both, east)
    both.has_taken_over = True  # the restore rightly drops writes
    east.user.request("restore", f"rev:{revision}")
    both.until(lambda: east.user.status.restore.request == f"rev:{revision}" and not east.user.status.restore.is_open)
    assert (east.user.status.restore.phase, east.user.status.restore.revision) == ("Succeeded", revision)


def test_a_site_that_has_stopped_starts_again_if_nobody_took_its_turn(both):
    east, _ = both
    east.user.edit(standby=True)
    both.until(lambda: events(east, "HandedOver"))
    east.user.edit(standby=False)
    serves_alone(both, east)


def test_a_store_that_does_not_answer_stops_nobody(both):
    east, west = both
    east.faults.cut_link(SECOND, 200)
    east.user.edit(standby=True)
    west.user.edit(standby=False)
    both.until(lambda: "the copy other" in east.user.condition("Synchronized").message)
    for _ in range(30):
        both.run(5)
        assert east.client.is_served
    serves_alone(both, west)


def lose_east(both):
    east, west = both
    east.faults.cut_link(SECOND, FOR_GOOD)
    both.run(30)
    east.faults.lose_site(FOR_GOOD)
    west.faults.cut_link(FIRST, FOR_GOOD)
    both.take_over(west)
    both.until(lambda: west.client.is_served)


def test_a_site_that_was_taken_over_stops_and_archives_what_only_it_has(both):
    east, west = both
    lose_east(both)
    assert min(revision for _, revision in west.client.acknowledged.values()) > max(
        revision for _, revision in east.client.acknowledged.values()
    )
    west.faults.end()
    east.faults.end(but=[f"there is no route to {SECOND}"])
    both.until(lambda: "archived" in east.user.condition("Ready").message and both.serving == [west], within=60)
    assert east.user.condition("Ready").reason == "TakenOver"
    only_east = east.client.acknowledged.keys() - leader(west).state.keys.keys()
    archived = east.promises.restored(f"latest --timeline={east.user.status.record.standby.timeline}")
    assert set() < only_east <= archived.keys.keys()
    assert not events(east, "SecondWriter")  # which would advise to abandon the timeline that serves

    east.faults.end()
    both.run(200)
    assert west.user.condition("BackupReady").status == "True"
    west.user.edit(standby=True)
    serves_alone(both, east)
    assert west.client.acknowledged.keys() <= leader(east).state.keys.keys()


@pytest.mark.long
def test_a_site_that_reads_a_store_but_cannot_write_takes_no_more_writes(both):
    east, west = both
    both.take_over(west)
    both.until(lambda: events(west, "TurnWon"))
    for endpoint in STORES:
        both.world.stores[endpoint].is_read_only = True
    says(both, east, "Ready", "TakenOver", within=15)
    both.run(3)
    written = len(east.client.acknowledged)
    both.until(lambda: "writes that no store has" in east.user.condition("Ready").message, within=700)
    both.run(30)
    assert len(east.client.acknowledged) == written
    assert "writes that no store has" in east.user.condition("Ready").message


def test_moving_back_does_not_overwrite_writes_that_could_not_be_archived(both):
    east, west = both
    lose_east(both)
    west.faults.end()
    east.faults.end(but=[f"there is no route to {SECOND}"])
    east.faults.refuse("Pod", FOR_GOOD, verbs=("create",))
    east.faults.delete_pod(east.faults.pod(0))
    says(both, east, "Ready", "TakenOver")
    both.until(lambda: record(east).seal)
    east.faults.stop_controller("backup", 610)
    both.until(lambda: "writes that no store has" in east.user.condition("Ready").message, within=700)
    east.faults.end()
    west.user.edit(standby=True)
    both.until(lambda: events(west, "HandedOver"))
    says(both, east, "Synchronized", "VolumeKept")
    east.user.request("takeover", "1")
    both.until(lambda: events(east, "RequestRefused"))
    west.user.edit(standby=False)
    serves_alone(both, west)
    assert east.client.acknowledged.keys() <= data(east, 0).state.keys.keys()
    west.user.edit(standby=True)

    Advice(east).pending()()
    serves_alone(both, east)


def test_the_new_site_has_its_pods_before_the_old_one_stops_and_runs_no_job(both):
    east, west = both
    says(both, west, "StandbyReady", "Verified")
    west.user.edit(standby=False)
    both.until(lambda: west.faults.pod(0) and west.faults.pod(0).gate_status)
    west.user.edit(standby=True)
    both.until(lambda: not west.faults.pod(0))
    assert both.serving == [east]

    west.faults.refuse("Job", FOR_GOOD)
    west.user.edit(standby=False)
    east.user.edit(standby=True)
    serves_alone(both, west)


def test_the_new_site_builds_its_data_while_the_old_one_stops_but_serves_only_after_that(both):
    east, west = both
    west.user.edit(standby=False)
    east.user.edit(standby=True)
    both.until(lambda: record(east).seal)
    east.faults.refuse("Pod", 100, verbs=("delete",))
    both.until(lambda: west.faults.pod(0) and west.faults.pod(0).gate_status and west.faults.pod(0).gate_status.staged)
    both.run(30)
    assert both.serving == [east]
    assert west.user.condition("Ready").reason == "AwaitingHandover"
    serves_alone(both, west)
    assert len(events(west, "RestoreRequested")) == 1


def test_a_standby_whose_point_cannot_be_built_stays_one_and_tries_again(both):
    east, west = both
    east.user.edit(standby=True)
    both.until(lambda: events(east, "HandedOver"))
    stored = {store: dict(store.objects) for store in both.world.stores.buckets.values()}
    for store, objects in stored.items():
        store.objects |= {key: (entry, data[:20]) for key, (entry, data) in objects.items() if ".db" in key}
    west.user.edit(standby=False)
    assert "stays a standby" in says(both, west, "Synchronized", "RestoreRefused")
    for store, objects in stored.items():
        store.objects |= objects
    serves_alone(both, west)


@pytest.mark.parametrize("count", [3])
@pytest.mark.parametrize("how", ["handover", "takeover"])
def test_two_standbys_that_are_promoted_together_end_with_one_serving(both, how):
    east, *standbys = both
    if how == "handover":
        east.user.edit(standby=True)
        both.until(lambda: events(east, "HandedOver"))
    for site in standbys:
        both.take_over(site) if how == "takeover" else site.user.edit(standby=False)
    both.until(lambda: any(site.client.is_served for site in standbys))
    both.run(60)
    (winner,) = both.serving
    (loser,) = (site for site in standbys if site is not winner)
    assert loser.user.condition("Ready").reason in ("AwaitingHandover", "TakenOver")


def test_requests_that_do_not_fit_a_standby_are_refused_and_never_run_later(both):
    east, west = both
    west.user.request("takeover", "early")
    west.user.request("restore", "latest")
    both.until(lambda: len(events(west, "RequestRefused")) == 2)
    west.user.edit(standby=False)
    says(both, west, "Ready", "AwaitingHandover")
    both.run(30)
    assert both.serving == [east]


def test_a_takeover_that_waits_does_not_advise_a_takeover(both):
    _, west = both
    for endpoint in STORES:
        west.faults.cut_link(endpoint, FOR_GOOD)
    both.take_over(west)
    both.until(lambda: events(west, "TakeoverRequested"))
    both.run(1)
    assert "kubectl etcd takeover" not in says(both, west, "Ready", "AwaitingHandover")


def test_a_site_that_is_applied_again_after_its_handover_stays_stopped(both):
    east, west = both
    east.user.edit(standby=True)
    west.user.edit(standby=False)
    serves_alone(both, west)
    east.user.delete()
    both.run(5)
    east.user.apply(standby=False)
    says(both, east, "Ready", "AwaitingHandover")
    both.run(30)
    assert both.serving == [west]


def handover_with_a_kill(name, controller, call):
    """Returns the calls that this controller made."""
    with sites() as both:
        both.start(**SMALL)
        east, west = both
        deployment = {"east": east, "west": west}[name].world.operator[controller]
        deployment.calls = []
        deployment.dies_at = call
        west.user.edit(standby=False)
        east.user.edit(standby=True)
        serves_alone(both, west)
        return deployment.calls


@pytest.mark.long
@pytest.mark.parametrize("name", ["east", "west"])
@pytest.mark.parametrize("controller", ["cluster", "backup"])
def test_a_handover_ends_well_wherever_a_controller_dies(name, controller):
    effects = [number for number, call in enumerate(handover_with_a_kill(name, controller, 0), 1) if call.has_effect]
    assert effects
    for number in effects:
        assert len(handover_with_a_kill(name, controller, number)) >= number


@pytest.mark.parametrize("seed", (2, long_case(1)))
def test_a_life_of_several_sites_keeps_every_promise(seed):
    assert moves.live(seed).faults
