"""A DNS cache keeps members that have restarted one after the other from reaching each other."""

import pytest

from tests.sim.stories.verbs import events, next_event, pods, says, start

CACHE = 25


def roll_out(sim):
    sim.user.request("restart", "now")


def move_clients(sim):
    sim.user.request("defrag", "now")


@pytest.mark.parametrize("restart", [roll_out, move_clients])
def test_the_last_member_stays_until_the_others_reach_each_other(sim, restart):
    start(sim, defrag={"moveClients": True})
    sim.world.network.dns_lag = CACHE
    old = {pod.uid for pod in pods(sim)}
    restart(sim)
    while old & {pod.uid for pod in pods(sim)} or len(sim.client.endpoints()) < 3:
        sim.run(0.5)
        assert sum(bool(server.leader) for server in sim.world.raft.servers) >= 2
        assert sim.time < 300


def test_members_that_do_not_tell_of_their_peers_hold_a_rollout_up_for_a_while_only(sim, monkeypatch):
    start(sim)
    monkeypatch.setattr(type(pods(sim)[0].server), "metrics", "")
    roll_out(sim)
    next_event(sim, "Restart")
    says(sim, "to reach each other")
    sim.until(lambda: len(events(sim, "Restart")) == 3)
    sim.settle()
