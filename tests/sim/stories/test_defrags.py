"""Defragmentations that were asked for."""

from tests.sim.stories.verbs import events, has_every_write, pods, start


def defragment(sim):
    """Returns the members whose Pods were replaced for it."""
    before = {pod.uid for pod in pods(sim)}
    turns = len(events(sim, "Defragmented"))
    sim.user.request_anew("defrag")
    sim.until(lambda: not sim.user.cluster.open_request("defrag"))
    assert len(events(sim, "Defragmented")) == turns + 3
    return [pod.name for pod in pods(sim) if pod.uid not in before]


def test_to_move_clients_each_member_restarts_before_its_turn_unless_the_budget_forbids_it(sim):
    start(sim, defrag={"moveClients": True})
    assert len(defragment(sim)) == 3
    sim.user.edit(podDisruptionBudgetTemplate={"spec": {"minAvailable": 3}})
    sim.settle()
    assert not defragment(sim)
    assert len(sim.client.endpoints()) == 3 and has_every_write(sim)
