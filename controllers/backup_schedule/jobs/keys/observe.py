"""Reads how far a restore of chosen keys has come."""

from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import ValidationError

from backup.restore.plan import KeyCounts
from common.api.status import KeyRestoreStatus
from common.backoff import Backoff
from common.kube.errors import KubeError
from common.kube.pods import known_quota
from controllers.backup_schedule.jobs.keys import undo
from controllers.backup_schedule.jobs.keys.plan import Destination, Progress
from controllers.backup_schedule.jobs.runner import Runner
from controllers.backup_schedule.jobs.steps import Running
from controllers.runtime.context import Context
from defrag.space import FULL


@dataclass
class Memory:
    backoff: Backoff = field(default_factory=lambda: Backoff(2, 30))
    has_searched: bool = False
    """An earlier EtcdCluster of this name is known to have left no note behind."""


def current(ctx: Context) -> KeyRestoreStatus:
    assert ctx.cluster.status.restore_keys
    return ctx.cluster.status.restore_keys


async def interrupted(runner: Runner) -> KeyRestoreStatus | None:
    """A restore that status has lost. Status ends with its EtcdCluster, and the note of the undo does not."""
    status = runner.ctx.cluster.status
    memory = runner.ctx.state(Memory)
    if status.restore_keys or not status.record.epoch or memory.has_searched:
        return None
    found = await undo.read(runner.ctx)
    memory.has_searched = not found
    return found


async def progress(runner: Runner) -> Progress:
    restore = current(runner.ctx)
    secret = runner.ctx.cluster.plan_name(runner.purpose)
    plan = await runner.load(restore.id)
    if not (plan and plan.target):
        return Progress(restore, secret, destination=await _destination(runner.ctx))
    job = await runner.job_state(plan)
    counts = await _logged_counts(runner) if isinstance(job, Running) else None
    return Progress(restore, secret, plan, job=job, counts=counts)


async def _destination(ctx: Context) -> Destination | None:
    states = {probe.name: probe.state for probe in await ctx.probe() if probe.state and probe.healthy}
    if not states:
        return None
    pods = {pod["metadata"]["name"]: pod["spec"] for pod in await ctx.pods()}
    quotas = {name: known_quota(pods.get(name, {}), state) for name, state in states.items()}
    rooms = (int(FULL * quota) - states[name].db_size_in_use for name, quota in quotas.items() if quota)
    return Destination(
        cluster_id=next(iter(states.values())).cluster_id,
        is_full=any(alarm.kind == "NOSPACE" for state in states.values() for alarm in state.alarms),
        room=min(rooms, default=None),
    )


async def _logged_counts(runner: Runner) -> KeyCounts | None:
    with suppress(KubeError, ValidationError):
        return KeyCounts.model_validate_json(await runner.last_line())
    return None
