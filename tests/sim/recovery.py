"""What must follow when the faults stop: the cluster converges, or status names one thing to do and then it does."""

from tests.sim.advice import Advice
from tests.sim.promises.violation import Violation

_BOUND = 15 * 60
"""Seconds. The longest that the operator waits by design is ten minutes, for gates that do not start."""
_BESIDE_A_FAULT = 3 * 60
_PATIENCE = 10
"""For how long a user sees the same advice before they act."""
_MOST_ADVICE = 20


def recover(simulation):
    """Returns how often the user had to act."""
    return _converge(simulation, lambda: _is_well(simulation), _BOUND, "the cluster does not converge")


def cope(simulation):
    """One fault stays. As long as a quorum runs, clients are served, and a member that was removed comes back."""
    _converge(simulation, lambda: _copes(simulation), _BESIDE_A_FAULT, "the cluster does not cope with one fault")


def _is_well(simulation):
    user = simulation.user
    return user.is_content and (simulation.client.is_served or not user.cluster.spec.replicas)


def _copes(simulation):
    world = simulation.world
    user = simulation.user
    leaders = [server for server in world.raft.servers if server.leader is server and not server.pod.node.is_cut_off]
    if not (leaders and user.cluster and user.cluster.spec.replicas and user.status.record.epoch):
        return True
    if user.status.record.is_restoring or user.source_name:
        return True
    wanted = {user.cluster.member_name(ordinal) for ordinal in range(user.cluster.spec.replicas)}
    leader = leaders[0]
    can_add = len(leader.followers) == len(leader.state.peers) and all(
        not node.is_silent for node in world.nodes.values()
    )
    names = {peer.name for peer in leader.state.peers.values()}
    return simulation.client.is_served and not (can_add and (wanted - names) & simulation.promises.missing.keys())


def _converge(simulation, is_done, bound, complaint):
    advice = Advice(simulation)
    for acted in range(_MOST_ADVICE):
        deadline = simulation.time + bound
        advised_since = None
        while not is_done():
            action = advice.pending()
            advised_since = (advised_since or simulation.time) if action else None
            if action and simulation.time >= advised_since + _PATIENCE:
                break
            if simulation.time > deadline:
                raise Violation("liveness", f"{complaint}, and status names nothing to do:{simulation.user.summary()}")
            simulation.run(1)
        else:
            return acted
        action()
    raise Violation("liveness", f"{complaint}, although the user does what status says:{simulation.user.summary()}")


def check_at_rest(simulation):
    """The promises that show only in a cluster that has converged."""
    user = simulation.user
    _check_what_tools_read(simulation)
    if user.status.backup.last_name and user.cluster.spec.backup:
        simulation.promises.check_listed_backup(_settled_backup(simulation))
        simulation.run(0)
    if user.cluster.spec.is_persistent and user.cluster.spec.replicas and not user.source_name:
        _check_without_the_operator(simulation)


def _settled_backup(simulation):
    """The listed backup, once status says that every store has it."""
    user = simulation.user

    def is_copied():
        status = user.status.backup
        times = [copy.copied_until for copy in status.copies]
        has_all = len(times) == len(user.cluster.spec.backup.copies) and user.condition("CopiesReady").status == "True"
        return has_all and all(time and time >= status.last_success_time for time in times)

    if user.cluster.spec.backup.copies:
        simulation.run(15)  # a store that was down is asked again within this time
        simulation.until(is_copied, 120)
    return user.status.backup.last_name


def _check_without_the_operator(simulation):
    for deployment in simulation.world.operator.values():
        deployment.stop()
    simulation.promises.turbulence += 1
    for ordinal in range(simulation.user.cluster.spec.replicas):
        simulation.faults.delete_pod(simulation.faults.pod(ordinal))
    simulation.run(6)
    if not simulation.happens(lambda: simulation.client.is_served, 120):
        raise Violation(4, "the members do not serve again after a restart without the operator")


def _check_what_tools_read(simulation):
    """kubectl wait passes over a condition of an earlier generation, and Helm waits for Reconciling and Stalled."""
    user = simulation.user

    def misleading():
        conditions = user.status.conditions
        stale = [c.type for c in conditions if c.observed_generation != user.cluster.generation]
        return stale + [c.type for c in conditions if c.type in ("Reconciling", "Stalled") and c.status != "False"]

    if not simulation.happens(lambda: not misleading() and _is_well(simulation), 120):
        raise Violation(9, f"at rest, these conditions mislead: {misleading()}{user.summary()}")
