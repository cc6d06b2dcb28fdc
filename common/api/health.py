"""A cluster's conditions in one word, as `kubectl get` and the plugin's `list` show it."""

from collections.abc import Iterable

from common.api.standby import AWAITING_HANDOVER, STANDBY
from common.api.status import (
    AWAITING,
    CAN_GROW,
    CERTIFICATES_READY,
    DISK_HEALTHY,
    PASS_FAILED,
    RENEWING,
    UNDER_WAY,
    Condition,
    Health,
)

_MUST_HOLD = (
    *("SpaceAvailable", "BackupReady", "BackupVerified", "CopiesReady"),
    *("DefragReady", "UsersReady", CERTIFICATES_READY, DISK_HEALTHY, CAN_GROW),
)
_ON_ITS_WAY = ("Forming", "Starting", "Restoring", "Sealing")


def health(conditions: Iterable[Condition]) -> Health:
    by_type = {found.type: found for found in conditions}

    def condition(type: str) -> Condition:
        return by_type.get(type) or Condition(type=type, status="Unknown")

    ready = condition("Ready")
    synchronized = condition("Synchronized")
    standby = condition("StandbyReady")
    if "Hibernating" in (ready.reason, synchronized.reason):
        return Health(state="Hibernating")
    pending = synchronized.reason if synchronized.status == "False" else ""
    changing = pending in (*UNDER_WAY, AWAITING_HANDOVER)
    obstacle = "" if changing or pending in AWAITING else pending
    if ready.reason == STANDBY:
        reason = obstacle or (standby.reason if standby.status == "False" else "")
        return Health(state="Degraded", reason=reason) if reason else Health(state="Standby")
    if ready.reason == AWAITING_HANDOVER or (changing and ready.reason in _ON_ITS_WAY):
        return Health(state="Changing", reason=ready.reason)
    if ready.status != "True":
        return Health(state="Down" if ready.status == "False" else "Unknown", reason=ready.reason)
    if obstacle:
        return Health(state="Degraded", reason=obstacle)
    for found in map(condition, _MUST_HOLD if changing else (*_MUST_HOLD, "AllMembersReady")):
        if found.status == "False" and found.reason not in RENEWING:
            return Health(state="Degraded", reason=found.reason)
    if any(found.reason == PASS_FAILED for found in by_type.values()):  # that loop's conditions may be stale
        return Health(state="Degraded", reason=PASS_FAILED)
    return Health(state="Changing" if changing else "Healthy", reason=pending)
