"""Makes an accident visible in the change log: writes and deletes over time, and the bursts of deletes.

The log does not say who deleted a key, or why. A burst is what one action most likely removed: a Kubernetes namespace
or custom resource definition with its objects, or else keys of one family that went in quick succession. In doubt,
deletes stay in bursts of their own, because a key that comes back unasked can be a revoked right.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property, reduce
from itertools import groupby

from cli.plugin.history import Change
from cli.plugin.lives import Life, Lives
from common.keys import escape, shared_prefix
from common.units import timestamp

_SECOND = timedelta(seconds=1)
_PAUSE = 5 * _SECOND
_SKEW = 2 * _SECOND  # Kubernetes stores whole seconds, by another clock
_DEFINITIONS = b"apiextensions.k8s.io/customresourcedefinitions"
_HOLDER = re.compile(rb".*/(namespaces|" + re.escape(_DEFINITIONS) + rb")/([-.a-z0-9]+)", re.DOTALL)
HOLDERS = (b"/namespaces/", _DEFINITIONS)
"""One of these is in the key of whatever takes other keys along."""
_LEASE = re.compile(rb".*/leases/[^/]+/[^/]+", re.DOTALL)
_EVENT = re.compile(rb".*/events/[^/]+/[^/]+", re.DOTALL)
_CROWD = 3  # fewer deletes in quick succession happen by chance
_WIDTH = 60
_LEVELS = " ▁▂▃▄▅▆▇█"


@dataclass(frozen=True, slots=True)
class Deletion:
    change: Change
    life: Life
    holder: Change | None
    """The mark of the namespace or definition that took the key with it."""
    leased: bool

    @property
    def key(self) -> bytes:
        return self.change.key

    @property
    def first(self) -> Change:
        """The first change to undo."""
        return self.holder or self.life.mark or self.change


@dataclass(frozen=True)
class Burst:
    deletions: list[Deletion]
    """In the order in which they began."""
    obstacle: str = ""
    """Why no command can be trusted to undo it, and what to do."""

    @property
    def first(self) -> Change:
        return self.deletions[0].first

    @property
    def point(self) -> str:
        return self.point_at(self.first.revision - 1)

    def point_at(self, revision: int) -> str:
        return f"rev:{revision} --timeline={self.first.timeline}" if self.first.timeline else f"rev:{revision}"

    @cached_property
    def prefix(self) -> bytes:
        keys = {deletion.key for deletion in self.deletions}
        return min(keys) if len(keys) == 1 else directory(shared_prefix(min(keys), max(keys)))

    @property
    def namespace(self) -> str:
        return self._holder(b"namespaces")

    @property
    def definition(self) -> str:
        return self._holder(_DEFINITIONS)

    def _holder(self, kind: bytes) -> str:
        found = _HOLDER.fullmatch(self.first.key)
        return found[2].decode() if found and found[1] == kind and self.deletions[0].holder else ""

    @property
    def leased(self) -> int:
        return sum(deletion.leased for deletion in self.deletions)

    @property
    def weight(self) -> tuple[bool, int, int]:
        """Speed counts before size, because routine deletes add up to more than most accidents."""
        times = sorted(deletion.first.time for deletion in self.deletions if not deletion.leased)
        in_a_second = (bisect_left(times, time + _SECOND) - index for index, time in enumerate(times))
        return bool(self.deletions[0].holder) and len(times) > 1, max(in_a_second, default=0), len(times)

    def steps(self) -> dict[int, list[bytes]]:
        """The keys to bring back, by revision. A key that was written during the burst needs a later one."""
        steps = defaultdict[int, list[bytes]](list)
        seen = set[bytes]()
        revision = 0
        for deletion in self.deletions:
            if deletion.leased or deletion.key in seen:
                continue
            seen.add(deletion.key)
            put = deletion.life.put
            if not revision or (put and put.revision > revision):
                revision = deletion.first.revision - 1
            steps[revision].append(deletion.key)
        return steps

    def __str__(self) -> str:
        keys = "1 key was" if len(self.deletions) == 1 else f"{len(self.deletions)} keys were"
        where = f" under {escape(self.prefix)}" if self.prefix else ""
        if self.namespace:
            where = f" from the Kubernetes namespace {self.namespace}{where}"
        if self.definition:
            where = f" with the definition {self.definition}{where}"
        return f"From {timestamp(self.first.time)} on, {keys} deleted{where}. The point before is {self.point}."


@dataclass
class Activity:
    prefix: bytes = b""
    """Of the keys that are listed. A namespace or a definition counts whole, if one of its keys is listed."""
    seconds: dict[str, Counter[int]] = field(default_factory=lambda: {"PUT": Counter(), "DELETE": Counter()})
    deletions: list[Deletion] = field(default_factory=list)
    _lives: Lives = field(default_factory=Lives)
    _kubernetes: set[bytes] = field(default_factory=lambda: {b"/registry/"})
    """The first part of the keys of each API server that has been seen."""
    _start: datetime | None = None

    def orient(self, change: Change) -> None:
        """Notes when the span begins, and where API servers keep their keys."""
        self._start = self._start or change.time
        if change.encoding:
            self._kubernetes.add(leading(change.key, 1))

    def anew(self) -> "Activity":
        """For a second reading of the same span."""
        return replace(self, deletions=[], _lives=Lives())

    def draw(self, change: Change) -> None:
        self.seconds[change.type][int(change.time.timestamp())] += 1

    def is_churn(self, change: Change) -> bool:
        """A change of a key with a lease, or the renewal of a Kubernetes Lease. Ask before the change is added."""
        if change.type == "DELETE":
            return self._had_lease(change.key, self._lives[change.key])
        is_renewal = change.encoding and change.created < change.revision and _LEASE.fullmatch(change.key)
        return change.leased or bool(is_renewal)

    def _had_lease(self, key: bytes, life: Life) -> bool:
        last = life.mark or life.put
        # An Event ends with its lease an hour after its last write, so that write is seldom in the span.
        return last.leased if last else self._is_kubernetes(key) and bool(_EVENT.fullmatch(key))

    def add(self, change: Change) -> None:
        self.orient(change)
        if change.type == "DELETE":
            self._note_deletion(change, self._lives[change.key])
        elif change.marked:
            life = self._lives[change.key]
            self._lives[change.key] = Life(life.put, life.mark or change)
        else:
            self._lives[change.key] = Life(change)

    def _note_deletion(self, change: Change, life: Life) -> None:
        began = (life.mark or change).revision
        marks = (self._lives[key].mark for key in _holders(change.key))
        earlier = (mark for mark in marks if mark and mark.revision <= began)
        holder = min(earlier, key=lambda mark: mark.revision, default=None)
        leased = self._had_lease(change.key, life)
        self._lives[change.key] = Life()
        last = life.mark or life.put
        if holder and last and last.created > holder.revision:  # it came and went during the deletion
            return
        self.deletions.append(Deletion(change, life, holder, leased))

    def bursts(self) -> list[Burst]:
        """The likeliest accident first."""
        held = defaultdict[Change, list[Deletion]](list)
        for deletion in self.deletions:
            if deletion.holder:
                held[deletion.holder].append(deletion)
        groups = [group for group in held.values() if any(map(self._is_listed, group))]
        runs = [
            part for family in self._families() for run in _runs(family, _PAUSE) for part in _apart_from_routine(run)
        ]
        groups += self._across_namespaces(runs)
        bursts = [Burst(group, self._obstacle(group)) for group in groups]
        return sorted(bursts, key=lambda burst: burst.weight, reverse=True)

    def _families(self) -> Iterator[list[Deletion]]:
        """The deletes of one transaction stay together."""
        families = defaultdict[bytes, list[Deletion]](list)
        loose = (deletion for deletion in self.deletions if not deletion.holder and self._is_listed(deletion))
        for _, group in groupby(loose, key=lambda deletion: deletion.change.revision):
            transaction = list(group)
            families[self.family(reduce(shared_prefix, (deletion.key for deletion in transaction)))] += transaction
        for family in families.values():
            yield sorted(family, key=lambda deletion: deletion.first.revision)

    def family(self, key: bytes) -> bytes:
        """For Kubernetes that is one kind in one namespace, and otherwise the first two parts of the key."""
        return directory(key) if self._is_kubernetes(key) else leading(key, 2)

    def _across_namespaces(self, runs: list[list[Deletion]]) -> list[list[Deletion]]:
        """Joins what `kubectl delete --all-namespaces` leaves: quick runs of one kind, each right after the other."""
        joined = []
        latest: dict[bytes, list[Deletion]] = {}
        for run in sorted(runs, key=lambda run: run[0].first.revision):
            kind = directory(directory(run[0].key)[:-1])
            is_quick = len(run) > 1 and len(_runs(run, _SECOND / 2)) == 1
            if not (is_quick and self._is_kubernetes(kind) and kind != leading(kind, 1)):
                joined.append(run)
            elif kind in latest and timedelta() <= run[0].first.time - latest[kind][-1].first.time <= _SECOND:
                latest[kind] += run
                latest[kind].sort(key=lambda deletion: deletion.first.revision)
            else:
                latest[kind] = run
                joined.append(run)
        return joined

    def _obstacle(self, deletions: list[Deletion]) -> str:
        holder = deletions[0].holder
        if holder and all(deletion.key != holder.key for deletion in deletions):
            return (
                f"Kubernetes had not finished deleting {escape(holder.key)} by the last of these changes, and would "
                "delete again what comes back. Run this again when it has, without --until."
            )
        revisions = Counter(deletion.change.revision for deletion in deletions)
        for deletion in deletions:
            # Kubernetes deletes one key at a time, so a larger transaction is not its work.
            if revisions[deletion.change.revision] > 1 or (holder and deletion.key != holder.key):
                continue
            if obstacle := self._unseen_mark(deletion):
                return obstacle
        return ""

    def _unseen_mark(self, deletion: Deletion) -> str:
        """At a point after its mark, an object would come back only to be deleted again."""
        put = deletion.life.put
        mark = deletion.life.mark
        key = escape(deletion.key)
        is_holder = self._is_kubernetes(deletion.key) and _HOLDER.fullmatch(deletion.key)
        if put and is_holder and put.encoding == "encrypted":
            return (
                f"{key} is encrypted, so the plugin cannot see which write began its deletion. "
                "Find that PUT in the list, and restore the revision before it."
            )
        if put:
            return ""
        assert self._start
        if mark and mark.marked and mark.marked < self._start - _SKEW:
            return f"The deletion of {key} began before these changes. Give an earlier --since."
        if is_holder and not mark:
            return (
                f"These changes do not show when the deletion of {key} began. Give an earlier --since. "
                "If it was deleted in etcd and not through Kubernetes, restore it with --key."
            )
        return ""

    def _is_listed(self, deletion: Deletion) -> bool:
        return deletion.key.startswith(self.prefix)

    def _is_kubernetes(self, key: bytes) -> bool:
        return leading(key, 1) in self._kubernetes

    def chart(self) -> list[str]:
        if not (times := [second for counts in self.seconds.values() for second in counts]):
            return []
        start, step, lines = min(times), (max(times) - min(times)) // _WIDTH + 1, []
        for label, counts in zip(("Writes ", "Deletes"), self.seconds.values(), strict=True):
            columns = [0] * ((max(times) - start) // step + 1)
            for second, count in counts.items():
                columns[(second - start) // step] += count
            bars = "".join(_LEVELS[-(-8 * count // max(*columns, 1))] for count in columns)
            lines.append(f"{label} |{bars}| {sum(columns)} in all, at most {max(columns)} in a column")
        return [*lines, f"The columns are {step} s each, from {timestamp(datetime.fromtimestamp(start, UTC))}."]


def directory(key: bytes) -> bytes:
    return key[: key.rfind(b"/") + 1]


def leading(key: bytes, parts: int) -> bytes:
    """Up to that many directories of the key."""
    slashes = parts + key.startswith(b"/")
    return key.removesuffix(key.split(b"/", slashes)[-1])


def _holders(key: bytes) -> Iterator[bytes]:
    """The keys of the namespace and the definition whose deletion would take this key along.

    Under its root, an object is at KIND/[NAMESPACE/]NAME or at GROUP/KIND/[NAMESPACE/]NAME. Only a group has a dot.
    """
    if _HOLDER.fullmatch(key):
        yield key
    parts = key.split(b"/")
    for depth in (3, 4):
        if len(parts) <= depth:
            return
        root = parts[:-depth]
        head = parts[-depth]
        has_group = b"." in head
        if has_group:
            yield b"/".join([*root, _DEFINITIONS, parts[1 - depth] + b"." + head])
        namespaced_depth = 4 if has_group or head == b"services" else 3  # services/specs/ and services/endpoints/
        if depth == namespaced_depth:
            yield b"/".join([*root, b"namespaces", parts[-2]])


def _runs(deletions: list[Deletion], pause: timedelta) -> list[list[Deletion]]:
    runs: list[list[Deletion]] = []
    for deletion in deletions:
        if runs and deletion.first.time - runs[-1][-1].first.time <= pause:
            runs[-1].append(deletion)
        else:
            runs.append([deletion])
    return runs


def _apart_from_routine(run: list[Deletion]) -> list[list[Deletion]]:
    """Splits off the crowds of deletes that are ten times as fast as those around them."""
    times = [deletion.first.time for deletion in run]
    if len(run) <= _CROWD:
        return [run]
    pace = min(last - first for first, last in zip(times, times[_CROWD - 1 :], strict=False)) / (_CROWD - 1)
    # A short pause may be a client that stalled, unless many deletes trickle like that.
    for pause, least in ((_SECOND / 10, 5), (_SECOND, 1)):
        crowded = [deletion for part in _runs(run, max(pause, 10 * pace)) if len(part) >= _CROWD for deletion in part]
        crowds = []
        routine = []
        done = 0
        for crowd in _runs(crowded, _PAUSE):
            start = bisect_left(times, crowd[0].first.time)
            end = bisect_left(times, crowd[-1].first.time + timedelta.resolution)
            routine += run[done:start]
            crowds.append(run[start:end])
            done = end
        routine += run[done:]
        if len(routine) >= least:
            return [*crowds, routine]
    return [run]
