"""Which features were at work at the same moment."""

from itertools import combinations

from tests.sim.world.kubernetes.api import is_deleting

_EDITS = {
    "scaling": lambda spec: spec.get("replicas") or None,
    "version": lambda spec: spec.get("version"),
    "rollout": lambda spec: (spec.get("options"), spec.get("podTemplate"), spec.get("resources")),
    "expansion": lambda spec: spec.get("storage", {}).get("size"),
    "class move": lambda spec: spec.get("storage", {}).get("storageClass"),
    "login": lambda spec: spec.get("security", {}).get("enableAuth", False),
    "users": lambda spec: spec.get("security", {}).get("users"),
    "TLS": lambda spec: spec.get("security", {}).get("tls"),
}
"""Each is at work from an edit of that part of the spec until the cluster equals the spec again."""
_STATES = {
    "hibernation": lambda cluster: cluster.spec.replicas == 0,
    "pause": lambda cluster: cluster.spec.paused,
    "window": lambda cluster: cluster.status.maintenance and cluster.status.maintenance.pending,
    "healing": lambda cluster: any(member.reason == "DataLost" for member in cluster.status.members),
    "replacement": lambda cluster: cluster.status.record.replacing,
    "backup": lambda cluster: cluster.spec.backup and cluster.open_request("backup"),
    "change log": lambda cluster: cluster.status.backup.archived_revision and cluster.spec.backup.continuous,
    "copies": lambda cluster: cluster.spec.backup and cluster.spec.backup.copies,
    "restore": lambda cluster: cluster.status.record.has_open_restore and not cluster.status.record.restore.bootstrap,
    "rebuild": lambda cluster: cluster.status.record.has_open_restore and cluster.status.record.restore.bootstrap,
    "key restore": lambda cluster: cluster.status.restore_keys and cluster.status.restore_keys.is_open,
    "defrag": lambda cluster: cluster.status.defrag.run,
    "growth": lambda cluster: cluster.status.record.grown_size and cluster.status.record.expansion,
    "rotation": lambda cluster: cluster.condition("CertificatesReady").reason in ("Trusting", "Reissuing"),
    "adoption": lambda cluster: cluster.status.record.adopting,
    "join": lambda cluster: cluster.status.record.join,
}
FEATURES = (*_EDITS, *_STATES, "drill", "re-apply")
_NEED_DATA = ("healing", "replacement", "change log", "restore", "key restore", "defrag", "window", "drill", "growth")
EXCLUDED = {
    frozenset(pair)
    for pair in (
        ("adoption", "join"),
        ("adoption", "rotation"),
        ("join", "rotation"),
        *(("rebuild", other) for other in ("adoption", "join", *_NEED_DATA)),
    )
}
"""A cluster has one origin, and one that is being rebuilt has no data yet."""


class Overlaps:
    def __init__(self, simulation):
        self.pairs = set()
        self._user = simulation.user
        self._api = simulation.world.api
        self._settled_spec = None
        self._first_uid = None
        simulation.client.on_turn.append(self._sample)

    def _sample(self):
        cluster = self._user.cluster
        if not cluster:
            return
        spec = cluster.raw["spec"]
        self._first_uid = self._first_uid or cluster.uid
        if self._settled_spec is None or self._user.condition("Synchronized").status == "True":
            self._settled_spec = spec
            self._first_uid = cluster.uid
        active = [name for name, part in _EDITS.items() if part(spec) != part(self._settled_spec)]
        active += [
            name for name, holds in _STATES.items() if (name != "change log" or cluster.spec.backup) and holds(cluster)
        ]
        if any("-drill-" in job["metadata"]["name"] and not is_deleting(job) for job in self._api.list("Job")):
            active.append("drill")
        if cluster.uid != self._first_uid:
            active.append("re-apply")
        self.pairs.update(map(frozenset, combinations(active, 2)))


def missing(pairs):
    return [pair for pair in combinations(FEATURES, 2) if frozenset(pair) not in pairs | EXCLUDED]


def table(counts):
    """For each pair, the number of lives in which it overlapped. A dash marks a pair that cannot."""
    lines = [" " * 15 + "".join(f"{number:>5}" for number in range(1, len(FEATURES)))]
    for number, feature in enumerate(FEATURES, 1):
        pairs = (frozenset((feature, other)) for other in FEATURES[: number - 1])
        cells = ("-" if pair in EXCLUDED and not counts[pair] else counts[pair] for pair in pairs)
        lines.append(f"{number:>2} {feature:<12}" + "".join(f"{cell:>5}" for cell in cells))
    return "\n".join(lines)
