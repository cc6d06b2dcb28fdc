"""`kubectl etcd changes`: which keys were written when."""

import glob
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

from cli.plugin import history
from cli.plugin.activity import HOLDERS, Activity, Burst
from cli.plugin.arguments import point_text
from cli.plugin.history import Change
from cli.plugin.listing import listing
from cli.plugin.session import Failure, Session
from cli.plugin.span import Log, Span, searched
from cli.plugin.suggestion import requests_for
from cli.plugin.summary import Summary
from cli.plugin.text import say, when
from common.api.key_request import KeyRequest
from common.api.model import Json
from common.keys import escape, unescape
from common.units import exact

_BURSTS = 5
_COMMANDS = 10
_ON_A_TERMINAL = 20
_SAMPLE = 2000  # changes of any key; an API server renews its Lease many times among them


class Search:
    """Reads the changes under a prefix, and the rest of the log only if a burst of deletes depends on it."""

    def __init__(self, span: Span, log: Log, prefix: bytes, timeline: str, leased: bool) -> None:
        self._span = span
        self._log = log
        self._prefix = prefix
        self._timeline = timeline
        self._leased = leased
        self.activity = Activity(prefix)
        self.summary = Summary(prefix)
        self.unshared = dict[str, int]()
        """By timeline, the first change that the present data is not known to descend from."""

    def listed(self) -> Iterator[Change]:
        for change in islice(self._span.changes(self._log), _SAMPLE):
            self.activity.orient(change)
        for change in self._changes(self._prefix, *HOLDERS):
            if change.key.startswith(self._prefix):
                if self._leased or not self.activity.is_churn(change):
                    self.summary.add(change)
                    self.activity.draw(change)
                    yield change
                else:
                    self.summary.churn += 1
            self.activity.add(change)

    def bursts(self) -> list[Burst]:
        """Call it after `listed` has ended."""
        bursts = self._bursts()
        has_holder = any(burst.deletions[0].holder for burst in bursts)
        requests = (request for burst in bursts[:_BURSTS] for request in requests_for(burst, self.activity))
        if self._prefix and (has_holder or any(request.prefixes for request in requests)):
            self.activity = self.activity.anew()
            for change in self._changes(b""):
                self.activity.add(change)
            return self._bursts()
        return bursts

    def _bursts(self) -> list[Burst]:
        return [burst for burst in self.activity.bursts() if self._leased or burst.leased < len(burst.deletions)]

    def _changes(self, *needles: bytes) -> Iterator[Change]:
        for change in self._span.changes(self._log, needles):
            if change.timeline:
                self.unshared.setdefault(change.timeline, change.revision)
            yield change._replace(timeline=self._timeline) if self._timeline and not change.timeline else change


async def show(session: Session, prefix: str, since: str, until: str, timeline: str = "", leased: bool = False) -> None:
    span = Span.parse(since, until)
    read = await searched(session, span, timeline)
    logged = [(leg, oldest) for leg in read if (oldest := leg.catalog.log.oldest(leg.timeline.id))]
    if not logged and not (session.cluster.spec.backup and session.cluster.spec.backup.continuous):
        raise Failure("there is no change log, because spec.backup.continuous is not set")
    gaps = list[tuple[int, int]]()
    search = Search(span, span.log(read, gaps), unescape(prefix), timeline, leased)
    with listing(session.target.output) as result:
        listed: Iterable[Change] = search.listed()
        if sys.stdout.isatty() and not result.output:
            listed = deque(listed, _ON_A_TERMINAL)  # or the summary would scroll away
        for change in listed:
            result.add(change.dump() if result.output else str(change))
        bursts = search.bursts()
        activity = search.activity
        suggested = [(burst, [] if burst.obstacle else requests_for(burst, activity)) for burst in bursts[:_BURSTS]]
        for line in search.summary.lines():
            say(line)
        if result.count < search.summary.count:
            say(f"Here are the last {result.count} of {search.summary.count} changes. A pipe, as to less, gets all.")
        result.print({"bursts": [_dump(session, *pair) for pair in suggested]} | search.summary.dump(), history.HEADER)
    for line in activity.chart():
        say(line)

    # An empty result means little unless the user also learns what was searched.
    if not result.count:
        say(f"No changes found since {since}.")
    if logged:
        (_, oldest), (last, start_of_last) = logged[0], logged[-1]
        newest = last.catalog.log.newest(last.timeline.id, start_of_last.first)[-1]
        say(f"The log that was searched reaches from {when(oldest.start)} to {when(newest.end)}.")
    for gap in gaps:
        say(f"Warning: the log lacks revisions {gap[0]} to {gap[1]}.")
    for id, revision in search.unshared.items():
        doubt = (
            f"the present data is not known to descend from the changes of timeline {id} from revision {revision} on"
        )
        say(f"Warning: {doubt}. To restore one of those, add --timeline={id}")
    for burst, requests in suggested:
        _suggest(session, burst, requests)
    if len(bursts) > _BURSTS:
        say(f"There are {len(bursts) - _BURSTS} more bursts. To see them, narrow --prefix, --since or --until.")
    if result.count and not bursts:
        point = point_text(["rev:N"], timeline, False)
        command = session.restore_command(
            KeyRequest(point=point, prefixes=[escape(unescape(prefix))] if prefix else [])
        )
        say(f"To undo a change and all later ones, run this with its revision minus 1 as N: {command}")


def _suggest(session: Session, burst: Burst, requests: list[KeyRequest]) -> None:
    say(str(burst))
    if burst.obstacle:
        say(f"  {burst.obstacle}")
    if len(requests) > _COMMANDS:
        say(f"  It takes {len(requests)} commands to bring them back, which -o json lists.")
    else:
        for index, request in enumerate(requests):
            lead = "And then" if index else "To bring them back while the cluster serves"
            say(f"  {lead}: {session.restore_command(request)}")
    if any(request.prefixes for request in requests):
        say("  They are too many to name. A prefix also brings back what is deleted under it after these changes.")
    if burst.leased:
        say(
            f"  {burst.leased} of them had a lease, and are left out. "
            "--leased brings such a key back, unless its lease has ended or was revoked."
        )


def _dump(session: Session, burst: Burst, requests: list[KeyRequest]) -> Json:
    exact_keys = [glob.escape(key) for request in requests for key in request.keys]
    prefixes = [glob.escape(prefix) + "*" for request in requests for prefix in request.prefixes]
    return {
        "time": exact(burst.first.time),
        "deletes": len(burst.deletions),
        "leased": burst.leased,
        "namespace": burst.namespace,
        "definition": burst.definition,
        "point": burst.point,
        "prefix": escape(burst.prefix),
        "match": exact_keys + prefixes,
        "commands": [session.restore_command(request) for request in requests],
        "obstacle": burst.obstacle,
    }
