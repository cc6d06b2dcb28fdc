"""How much ephemeral storage a Job needs for its plan."""

import math

from backup.restore.plan import RestorePlan

_MIB = 2**20
_BESIDE_THE_DATA = 256 * _MIB  # the write-ahead log of its etcd, and its own logs
_UNKNOWN_SIZE = 2048 * _MIB  # etcd's default quota
_MOST_GROWTH = 8192 * _MIB  # the largest quota that etcd recommends


def request(plan: RestorePlan) -> str:
    return _quantity(_needed(plan, compression=4))


def limit(plan: RestorePlan) -> str:
    """Without one, a namespace's default would apply. It is generous, because the Pod is evicted above it."""
    return _quantity(2 * _needed(plan, compression=50))


def _needed(plan: RestorePlan, compression: int) -> int:
    """The change log as it is stored, and two copies of the database. Only the replay shows how much the log adds."""
    database = (plan.size or _UNKNOWN_SIZE) + min(compression * plan.log_size, _MOST_GROWTH)
    if plan.users:
        database = max(database, plan.users.size)
    needed = plan.log_size + 2 * database + _BESIDE_THE_DATA
    return needed + _needed(plan.target.found, compression) if plan.target else needed


def _quantity(size: int) -> str:
    """A tenant can edit the plan, so its sizes may be anything."""
    return f"{math.ceil(min(max(size, 0), 2**50) / _MIB)}Mi"
