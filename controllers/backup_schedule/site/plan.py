"""The next object to write, and what the cluster controller may do. No I/O.

A site serves on another's data only in a turn that it has won, and a later turn ousts it. A takeover simply takes the
next turn. A handover must never leave two sites serving, and no store has to offer a conditional put, so it uses
Lamport's one-bit lock: write a bid to every store, and then list every store. Of two bidders at least one sees the
other. The earlier bid is withdrawn, and the later one waits until it has been.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from backup.catalog.handover import Start
from backup.catalog.turns import Turns
from backup.format.turn import End, Turn, TurnObject, Win
from common.api.cluster import Cluster
from common.api.model import Json
from common.api.standby import Grant, Standby, TakenOver
from common.etcd.members import quorum
from common.units import timestamp

Listings = Mapping[str, frozenset[TurnObject]]


@dataclass(frozen=True)
class ObservedState:
    now: datetime
    cluster: Cluster
    turns: Turns
    listings: Listings = field(default_factory=dict)
    """By the name of each store that has answered."""
    silence: str = ""
    """Which stores have not, and why."""
    start: Start | None = None
    """The state that the candidate would start from, if `wants_start` has asked for that."""
    catalog_error: str = ""
    """Why there is no such state, or why no other site could start from this one's."""

    @property
    def site(self) -> str:
        return self.cluster.status.record.lineage

    @property
    def standby(self) -> Standby | None:
        return self.cluster.status.record.standby

    @property
    def is_leaving(self) -> bool:
        return self.cluster.spec.standby and not self.standby

    @property
    def own_win(self) -> Win | None:
        last = self.turns.last_of(self.site)
        return self.turns.wins[last] if last else None

    @property
    def holds_turn(self) -> bool:
        """Its last turn has not ended, and it has not been ousted."""
        last = self.turns.last_of(self.site)
        return bool(last and last not in self.turns.that_are("ended") and not self.turns.ousting(self.site))

    @property
    def end(self) -> End | None:
        """Present while it is nobody's turn."""
        newest = self.turns.newest
        return self.turns.ends.get(TurnObject(newest, "ended")) if newest else None

    @property
    def coming_end(self) -> End | None:
        """Present once another site has begun to stop."""
        newest = self.turns.newest
        return self.turns.ends.get(TurnObject(newest, "stopping")) if newest and newest.site != self.site else None

    def debug_fields(self) -> Json:
        return {"newest": self.turns.newest, "bids": self.turns.open_bids, "silent": self.silence}


@dataclass(frozen=True)
class Put:
    """Into every store that answers."""

    what: TurnObject
    document: Win | End | None = None
    why: str = ""


@dataclass(frozen=True)
class Spread:
    """Copy an object to the stores that were down when it was written."""

    what: TurnObject


@dataclass(frozen=True)
class Wait:
    why: str


Action = Put | Spread | Wait


def plan(observed: ObservedState) -> Action | None:
    return (
        _spread(observed)
        or _withdraw(observed)
        or _announce(observed)
        or _hold_back(observed)
        or _end_turn(observed)
        or _seek_turn(observed)
    )


def grant(observed: ObservedState) -> Grant | None:
    win = observed.own_win
    standby = observed.standby
    if not (standby and win and observed.holds_turn) or win.cause == "first" or win.candidacy != standby.candidacy:
        return None
    return Grant(candidacy=win.candidacy, cause=win.cause, point=win.point, revision=win.revision)


def next_candidacy(observed: ObservedState) -> str:
    """A turn ends only once the Pods have gone. A site that was taken over is a candidate by its old spec alone."""
    standby = observed.standby
    if not standby or _end_turn(observed):
        return ""
    return "" if standby.taken_over and not grant(observed) else standby.candidacy


def next_point(observed: ObservedState) -> str:
    is_handover = next_candidacy(observed) and not wants_takeover(observed)
    return observed.start.point if observed.start and is_handover else ""


def taken_over(observed: ObservedState) -> TakenOver | None:
    win = observed.turns.ousting(observed.site)
    record = observed.cluster.status.record
    return TakenOver(time=win.time, revision=win.revision, epoch=record.epoch) if win and not record.standby else None


def wants_takeover(observed: ObservedState) -> bool:
    """Each request takes one turn."""
    standby = observed.standby
    win = observed.own_win
    return bool(standby and standby.takeover and not (win and win.candidacy == standby.candidacy))


def wants_start(observed: ObservedState) -> bool:
    standby = observed.standby
    has_cause = wants_takeover(observed) or observed.end or observed.coming_end
    return bool(standby and standby.candidacy and not grant(observed) and has_cause)


def _silent_stores(observed: ObservedState) -> Wait | None:
    return Wait(f"A handover needs every store. It is held up by {observed.silence}.") if observed.silence else None


def _spread(observed: ObservedState) -> Spread | None:
    missing = {found for listing in observed.listings.values() for found in observed.turns.objects - listing}
    return Spread(max(missing)) if missing else None


def _announce(observed: ObservedState) -> Put | None:
    last = observed.turns.last_of(observed.site)
    mark = TurnObject(last or Turn(0, observed.site), "standby")
    has_ever_marked = any(turn.site == observed.site for turn in observed.turns.that_are("standby"))
    is_due = mark not in observed.turns.objects if observed.is_leaving else observed.standby and not has_ever_marked
    return Put(mark) if is_due else None


def _hold_back(observed: ObservedState) -> Wait | None:
    """A site that stops must not leave the next one unable to start."""
    if not observed.is_leaving:
        return None
    if observed.catalog_error:
        return Wait(f"No other site could start: {observed.catalog_error.rstrip('.')}.")
    return _silent_stores(observed)


def _own_bid(observed: ObservedState) -> Turn | None:
    return next((bid for bid in observed.turns.open_bids if bid.site == observed.site), None)


def _withdraw(observed: ObservedState) -> Put | None:
    bid = _own_bid(observed)
    is_wanted = observed.standby and observed.standby.candidacy and observed.end
    if not bid or (is_wanted and bid == observed.turns.open_bids[-1]):
        return None
    return Put(TurnObject(bid, "withdrawn"))


def _end_turn(observed: ObservedState) -> Action | None:
    """The record has dropped the candidacy that won the turn, so the cluster can never start on it again."""
    standby = observed.standby
    turns = observed.turns
    win = observed.own_win
    if not standby or grant(observed) or turns.ousting(observed.site):
        return None
    has_served = not win or win.epoch != observed.cluster.status.record.epoch
    timeline = win.timeline if win and not has_served else standby.timeline
    if not timeline or (has_served and standby.taken_over) or (win and not observed.holds_turn):
        return None
    last = turns.last_of(observed.site)
    if not last or last != turns.newest:  # it began by itself, or a second writer has announced itself since
        if standby.folder != observed.cluster.backup_place:  # it has never served from this one
            return None
        first = Win(time=observed.now, cause="first", epoch=observed.cluster.status.record.epoch, timeline=timeline)
        return _silent_stores(observed) or Put(TurnObject(turns.next_for(observed.site), "won"), first)
    end = End(time=observed.now, timeline=timeline)
    if not _has_stopped(observed.cluster):
        stopping = TurnObject(last, "stopping")
        return Wait("Waiting for the members to stop.") if stopping in turns.objects else Put(stopping, end)
    why = f"Handed over timeline {timeline}. Another site may start now."
    return Put(TurnObject(last, "ended"), end, why)


def _has_stopped(cluster: Cluster) -> bool:
    """A minority on a silent node refuses writes, and serves no linearizable read."""
    status = cluster.status
    return not status.current_replicas and status.replicas < quorum(len(status.record.voters))


def _seek_turn(observed: ObservedState) -> Action | None:
    standby = observed.standby
    turns = observed.turns
    if not (standby and standby.candidacy) or grant(observed):
        return None
    if not (wants_takeover(observed) or observed.end):
        newest = turns.newest
        since = f", whose turn it is since {timestamp(turns.wins[newest].time)}," if newest else ""
        return _silent_stores(observed) or Wait(f"The other site{since} has not handed over.")
    start = observed.start
    if not start:
        return Wait(f"There is nothing to start from: {observed.catalog_error.rstrip('.')}.")
    if wants_takeover(observed):
        return _win(observed, turns.next_for(observed.site), start, is_takeover=True)
    if wait := _silent_stores(observed):
        return wait
    if any(bid.site != observed.site for bid in turns.open_bids):
        return Wait("Another standby wants to serve too.")
    bid = _own_bid(observed)
    if not bid:
        return Put(TurnObject(turns.next_for(observed.site), "bid"))
    return _win(observed, bid, start, is_takeover=False)  # nothing is left to spread, so every store has listed it


def _win(observed: ObservedState, turn: Turn, start: Start, is_takeover: bool) -> Put:
    assert observed.standby
    win = Win(
        time=observed.now,
        cause="takeover" if is_takeover else "handover",
        candidacy=observed.standby.candidacy,
        epoch=observed.cluster.status.record.epoch,
        point=start.point,
        timeline=start.timeline,
        revision=start.revision,
        ousts=start.sites,
    )
    why = f"It is this site's turn after a {win.cause}. It starts from revision {start.revision} of {start.timeline}."
    return Put(TurnObject(turn, "won"), win, why)
