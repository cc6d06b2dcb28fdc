"""Adds to a point what events do not carry: its users, roles and leases, and whether authentication is on.

Only a snapshot has the passwords. So the log notes when they changed, and a later snapshot supplies them.
"""

from dataclasses import replace
from datetime import datetime
from itertools import islice

from backup.catalog.location import Catalog
from backup.catalog.log import MAX_CHAIN
from backup.catalog.restore_point import RestorePoint, format_time
from backup.format.layout import Observation, is_known


def with_observations(state: RestorePoint, catalog: Catalog, point: datetime | int | None) -> RestorePoint:
    """If `point` is None, every observation counts."""
    base, time = state.backup, state.time if isinstance(point, int) else point
    if not (base.continuous or state.segments) or base.lagging:
        return state
    auth, uncertain = base.auth, not is_known(base.auth) and bool(state.segments or not base.auth)
    changed = base.time
    last: Observation | None = None
    following: Observation | None = None
    for count, seen in enumerate(islice(catalog.log.observations(base.timeline, base.time), MAX_CHAIN), 1):
        # After an outage of the controller, an observation is made before the backlog is seen.
        known, past = is_known(seen.auth), time is None or (seen.time <= time and seen.revision <= state.revision)
        # A lease without keys ends without a new revision. One that ended while this revision was current is gone.
        counts = seen.revision <= state.revision if isinstance(point, int) else past
        if known and counts:
            last = seen
        if past:
            if known and seen.auth != auth:
                auth, changed = seen.auth, seen.time
            uncertain = not known or count == MAX_CHAIN
        elif known:
            following = following or seen
            if not counts:
                break
    if following and time:
        uncertain = following.auth != auth and (uncertain or following.unchanged_until < time)
    if time == base.time:
        uncertain = False
    leases = last if state.segments or base.leases != 0 else None
    # Advance the state's time, so that restoring to that time finds the same state again.
    state = replace(state, leases=leases, time=max(state.time, changed, leases.time if leases else changed))
    if is_known(auth) and auth != base.auth:
        later = (backup for backup in reversed(catalog.of(base.timeline)) if backup.auth == auth)
        state = replace(state, users=next(later, None))
    source = f"Users, roles and whether authentication is on are those of backup {(state.users or base).name}"
    if uncertain and following and is_known(auth):
        why = f"They had changed by {format_time(following.time)}, and the log cannot tell whether before this point."
        return replace(state, loss=f"{source}. {why}")
    if uncertain:
        return replace(state, caveat=f"{source}. The change log cannot tell whether they had changed by this point.")
    state = replace(state, auth=auth if is_known(auth) else "")
    if state.lacks_users:
        why = f"They had changed by {format_time(changed)}, and no backup has that change."
        return replace(state, loss=f"{source}. {why}")
    return state
