"""One life of a cluster: a seed chooses how it begins, which faults and changes there are, and when they come.

In a stormy life they come faster than the operator can work. In a sickly one they are few, and faults stay.
"""

from collections import Counter
from dataclasses import dataclass, field

from common.kube.pods import lacks_gate
from tests.sim import recovery, sources
from tests.sim.changes import AUTH, CLOSED_WINDOW, OPEN, VERSIONS, Changes
from tests.sim.faults import FOR_GOOD
from tests.sim.features import Overlaps
from tests.sim.simulation import simulation
from tests.sim.user import COPY, S3

# How often each comes. They are methods of Changes and of Faults, grouped by their arguments.
_CHANGES = {
    **dict.fromkeys(("restore", "revert", "adopt_or_cut_over"), 3),
    **dict.fromkeys(("scale", "back_up", "defragment", "restore_keys", "change_options", "restart"), 2),
    **dict.fromkeys(("change_version", "grow_volumes", "change_class", "replace_member", "change_log"), 1),
    **dict.fromkeys(("change_auth", "change_users", "change_tls", "change_window", "withdraw_restore"), 1),
    **dict.fromkeys(("make_a_mistake", "hibernate", "pause", "delete_and_apply", "take_a_lease"), 1),
    **dict.fromkeys(("change_password", "rotate_ca", "add_copy"), 0.5),
    **dict.fromkeys(("allow_growth", "change_resources", "drill"), 0.5),
    "fill_with_live_data": 1.5,
    "rebuild": 0.3,
}
_OF_A_CONTROLLER = {"kill_controller": 8}
_OF_A_CONTROLLER |= dict.fromkeys(("freeze_controller", "lose_answers", "delay_events", "miss_events"), 2)
_OF_A_POD = {"delete_pod": 3, "evict": 3, "kill_etcd": 4, "freeze_etcd": 2}
_OF_A_DISK = {"lose_disk": 1, "wipe": 0.5, "corrupt": 0.5, "diverge": 0.5, "fill_volume": 1, "slow_disk": 0.5}
_OF_A_NODE = {"switch_off": 1.5, "cut_off": 1.5, "drain": 1}
_OF_A_KIND = {"refuse": 1, "delete_object": 1}
_LASTING = {"stop_store": 2, "mutate_pods": 0.5, "stall_expansions": 0.5}
_LASTING |= dict.fromkeys(("stop_api_server", "hide_members", "slow_store", "slow_dns"), 1)
_LASTING |= {"stop_copy": 1, "refuse_copying": 0.5, "refuse_uploads": 0.5}
_SUDDEN = dict.fromkeys(("exhaust_quota", "rewrite_large_values", "upgrade_operator", "restart_source"), 1)
_SUDDEN |= {"disable_auth": 0.3}
_STORMY = _CHANGES | _OF_A_CONTROLLER | _OF_A_POD | _OF_A_DISK | _OF_A_NODE | _OF_A_KIND | _LASTING | _SUDDEN
_STANDING = ("switch_off", "cut_off", "stop_store", "stop_copy", "fill_volume", "stall_expansions", "slow_disk")
_AILMENTS = ("restore", "lose_disk", "diverge", "exhaust_quota", "rewrite_large_values", "make_a_mistake")
_AILMENTS += ("hibernate",)
_SICKLY = dict.fromkeys(_CHANGES, 0.2) | dict.fromkeys(("adopt_or_cut_over", *_AILMENTS), 2)
_SICKLY |= {"restore": 5, "restart_source": 8}

_STORAGES = ({}, {"maxSize": "32Gi"}, {"size": "1Gi"}, {"storageClass": "local"}, {"persistence": False})
_KINDS = ("StatefulSet", "Service", "ConfigMap", "PodDisruptionBudget", "Lease", "Job")
_FOR_AN_EXTERNAL = ("restore", "back_up", "defragment", "restore_keys", "change_log", "pause", "delete_and_apply")
_PACES = {(0.2, 400): 3, (1, 100): 2, (5, 25): 1}
"""The mean seconds between two faults of a storm with their number, and how often that comes."""


@dataclass
class Outcome:
    faults: Counter = field(default_factory=Counter)
    overlaps: set = field(default_factory=set)
    trace: list = field(default_factory=list)


def is_sickly(seed):
    return seed % 3 == 0


def live(seed, outcome=None, verbose=False):
    """Raises Violation. `outcome` then has what happened until that."""
    outcome = outcome or Outcome()
    with simulation(seed, verbose) as simulated:
        simulated.world.trace = outcome.trace
        outcome.overlaps = Overlaps(simulated).pairs
        life = _Life(simulated, outcome.faults)
        life.begin()
        if is_sickly(seed):
            life.ail()
        else:
            life.weather_a_storm()
        simulated.faults.end()
        recovery.recover(simulated)
        recovery.check_at_rest(simulated)
    return outcome


class _Life:
    def __init__(self, simulated, counts):
        self._simulation = simulated
        self._world = simulated.world
        self._random = simulated.world.random
        self._user = simulated.user
        self._faults = simulated.faults
        self._changes = Changes(simulated)
        self._counts = counts

    def begin(self):
        random = self._random
        self._world.skew = random.choice((0, 0, 2))
        spec = self._first_spec()
        origin = random.choices(("new", "aenix", "join", "external"), (7, 1, 1.5, 0.5))[0]
        if origin == "aenix":
            sources.aenix(self._world, self._user, **spec | {"replicas": 3})
        elif origin == "new":
            storage = random.choice(_STORAGES)
            spec["security"] = random.choice(({}, {}, {}, AUTH, OPEN, OPEN, OPEN | AUTH))
            self._user.apply(version=random.choice(VERSIONS), storage=storage, **spec)
        else:
            pods = sources.plain(self._world, self._user, persistent=random.random() < 0.5)
            spec |= {"bootstrap": {"join": pods}} if origin == "join" else {"external": pods, "defrag": {}}
            self._simulation.run(8)
            self._user.apply(**spec)

    def _first_spec(self):
        random = self._random
        spec = {"replicas": random.choice((1, 3, 3, 3, 5))}
        spec["recovery"] = random.choice(({}, {}, {"replaceAfter": "1m"}, {"onQuorumLoss": "Recover"}))
        if random.random() < 0.25:
            spec["maintenance"] = CLOSED_WINDOW
        if random.random() < 0.8:
            spec["backup"] = {"s3": S3, "schedule": "*/2 * * * *", "retention": {"keepLast": 3}}
            spec["backup"] |= {"continuous": {}} if random.random() < 0.6 else {}
            spec["backup"] |= {"drill": {"schedule": "* * * * *"}} if random.random() < 0.2 else {}
            spec["backup"] |= {"copies": [COPY]} if random.random() < 0.35 else {}
        return spec

    def weather_a_storm(self):
        random = self._random
        # Each storm has only some kinds of fault, so that rare ones meet too.
        share = random.uniform(0.2, 0.9)
        weights = {name: weight for name, weight in _STORMY.items() if random.random() < share}
        weights["kill_controller"] = _STORMY["kill_controller"]
        pace, count = random.choices(list(_PACES), _PACES.values())[0]
        self._simulation.run(random.choice((0, 3, 12, 12, 12)))
        while self._counts.total() < count:
            self._cause(self._choose(weights), 1 + random.expovariate(1 / (8 * pace)))
            self._simulation.run(random.expovariate(1 / pace))

    def ail(self):
        random = self._random
        self._simulation.run(20)
        standing = random.choice((*_STANDING, *_STANDING, ""))
        names = [self._choose(_SICKLY) for _ in range(4)]
        names.insert(random.randrange(3), standing)
        for name in filter(None, names):
            self._cause(name, FOR_GOOD)
            self._simulation.run(random.choice((1, 12, 12, 50)))
        recovery.cope(self._simulation)

    def _choose(self, weights):
        if "external" in self._user.spec:
            weights = {name: weights[name] for name in weights if name in _FOR_AN_EXTERNAL or name not in _CHANGES}
        if not self._user.source_name:
            weights = {name: weights[name] for name in weights if name != "restart_source"}
        return self._random.choices(list(weights), weights.values())[0]

    def _cause(self, name, seconds):
        noted = len(self._world.trace)
        if name in _CHANGES:
            getattr(self._changes, name)()
        elif (arguments := self._arguments(name, seconds)) is not None:
            getattr(self._faults, name)(*arguments)
        if len(self._world.trace) > noted:  # or there was nothing to hit
            self._counts[name] += 1

    def _arguments(self, name, seconds):
        random = self._random
        if name in _OF_A_CONTROLLER:
            return random.choice(("cluster", "cluster", "backup", "defrag")), seconds
        if name == "refuse":
            return random.choice((*_KINDS, "Pod", "PersistentVolumeClaim", "Secret")), seconds
        if name == "delete_object":
            return (random.choice(_KINDS),)
        if name in _LASTING:
            return (seconds,)
        if name in _SUDDEN:
            return ()
        pod = self._faults.pod(random.randrange(max(3, self._user.status.replicas)))
        if not pod or (name in _OF_A_DISK and lacks_gate(pod.body["spec"])):
            return None
        if name in _OF_A_NODE:
            return pod.node, seconds
        return (pod, seconds) if name in ("freeze_etcd", "fill_volume", "slow_disk") else (pod,)
