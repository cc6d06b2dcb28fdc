"""The revision at which restored data starts: above every one that was served, and no higher than that needs.

Some clients cannot handle long ones. lua-cjson, and so APISIX, prints only 14 digits of a number.
"""

from datetime import UTC, datetime

from controllers.cluster.plan.state import ObservedState

_CLOCK_START = datetime(2026, 1, 1, tzinfo=UTC)
_CLOCK_RATE = 10**4
"""Revisions a second. Few clusters average more, and it takes three centuries to reach 15 digits."""
_UNTIL_THE_STOP = 10**8
"""Room for what a quorum writes between its last answer and its stop."""
_UNSEEN = 10**9
"""Room for what was written while nobody looked."""
_UNARCHIVED = 10**10
"""A rebuild has only the backups, which may also lack the leap of a restore."""
_MICROSECONDS = 10**15
"""From here on, a revision stems from an earlier release, which restored to the time in microseconds."""


def first_revision(observed: ObservedState) -> int:
    record = observed.record
    if observed.quorum:
        known = max(_highest_seen(observed) + _UNTIL_THE_STOP, record.revision_ceiling)
    elif record.epoch:
        known = max(_highest_seen(observed), record.revision_ceiling) + _UNSEEN
    else:
        known = _highest_seen(observed) + _UNARCHIVED
    earlier_attempt = record.swap.revision if record.swap else 0
    # The clock covers what no evidence is left of, as in a rebuild from an old backup.
    if known >= _MICROSECONDS or _may_hide_microseconds(observed):
        clock = observed.now.timestamp() * 10**6
    else:
        clock = (observed.now - _CLOCK_START).total_seconds() * _CLOCK_RATE
    return max(known, earlier_attempt, int(clock))


def is_still_ahead(observed: ObservedState, revision: int) -> bool:
    """Whether a revision that was chosen a while ago leaves the members room until they stop."""
    return observed.quorum and revision > _highest_seen(observed) + _UNTIL_THE_STOP // 2


def _highest_seen(observed: ObservedState) -> int:
    seen = [member.state.revision for member in observed.members if member.state]
    answer = observed.prepared
    restore = observed.record.restore
    if answer and restore and answer.id == restore.id:
        seen += [answer.revision, answer.highest_revision]
    return max(seen, default=0)


def _may_hide_microseconds(observed: ObservedState) -> bool:
    """Nothing tells how long the present data's revisions are. The backups may all be older than its restore."""
    record = observed.record
    voter_answers = any(voter.state for voter in observed.voters)
    return bool(record.epoch) and not (record.revision_ceiling or record.swap or voter_answers)
