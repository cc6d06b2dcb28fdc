"""One pass: compare the users whenever the spec, a Secret or etcd's own revision of them has changed."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from common.api.phase import Phase
from common.api.status import REVOKING, Status
from common.errors import SpecError
from common.etcd.client import Client
from common.etcd.errors import EtcdError
from common.etcd.users import WantedUser
from common.kube.report import ConditionUpdate, Owner
from common.kube.users import own_names
from controllers.cluster.security.users.observe import observed_users
from controllers.cluster.security.users.plan import ObservedUser, changes, loses_reads
from controllers.runtime.context import UNTIL_CHANGED, Context, Loop
from controllers.runtime.logins import listed_users

_CONDITION = "UsersReady"
_BURST = 0.5
_PAUSE = 0.3


@dataclass
class _Compared:
    """What need not be looked at again."""

    epoch_without_users: str | None = None
    revision: tuple[str, int] | None = None
    """The epoch, and etcd's revision of its users, at which they were as in `users`."""
    users: dict[str, WantedUser] = field(default_factory=dict, repr=False)


async def reconcile(ctx: Context) -> float | None:
    cluster = ctx.cluster
    security = cluster.spec.security
    record = cluster.status.record
    compared = ctx.state(_Compared)
    is_stopped = record.phase in (Phase.RESTORING, Phase.HIBERNATING) or not record.epoch or cluster.spec.paused
    if not (security.enable_auth and record.auth) or is_stopped:
        await _report(ctx, None, "Waiting", "The users are set while the cluster serves and is not paused.")
        return UNTIL_CHANGED
    # Restored data may have users that are no longer listed, so each epoch is looked at once.
    if not security.users and compared.epoch_without_users == record.epoch:
        await _report_outcome(ctx, [])
        return UNTIL_CHANGED
    compared.epoch_without_users = None
    try:
        cluster.check_size()
    except SpecError as error:
        await _report(ctx, False, "InvalidSpec", f"No user is changed. {error}.")
        return UNTIL_CHANGED
    try:
        faults = await _synchronize(ctx)
    except (EtcdError, SpecError) as error:
        ctx.forget_all()
        await _report(ctx, None, "Waiting", f"The users cannot be set: {error}")
        return 3
    if not security.users:
        compared.epoch_without_users = record.epoch
    await _report_outcome(ctx, faults)
    return None


async def _synchronize(ctx: Context) -> list[str]:
    client, revision = await _connect(ctx)
    access = client.endpoint.access
    listed = await listed_users(ctx, access)
    compared = ctx.state(_Compared)
    epoch = ctx.cluster.status.record.epoch
    wanted = listed.wanted
    is_known = compared.revision == (epoch, revision)
    if not (is_known and compared.users == wanted):
        # Trying a password costs etcd a bcrypt hash.
        settled = {name for name, user in compared.users.items() if is_known and wanted.get(name) == user}
        observed = await observed_users(client, wanted, own_names(access) | settled)
        if any(loses_reads(name, wanted.get(name), user) for name, user in observed.items()):
            await ctx.report(Status(revocation=REVOKING))
        sent = await _change(ctx, client, wanted, observed)
        # Each change raises the revision by one, so any other shows that someone else has changed a user too.
        compared.revision = (epoch, revision + sent)
        compared.users = wanted
    if ctx.cluster.status.revocation == REVOKING:
        await ctx.report(Status(revocation=ctx.ports.randomness.token(4)))
    return listed.faults


async def _change(
    ctx: Context, client: Client, wanted: dict[str, WantedUser], observed: dict[str, ObservedUser]
) -> int:
    """Returns the number of changes.

    etcd starts a login again if any user changes while it checks the password, so it gets pauses to finish them.
    """
    sent = 0
    rested = ctx.clock.monotonic()
    for name, user in observed.items():
        requests = list(changes(name, wanted.get(name), user))
        for request in requests:
            ctx.check()
            await client.send(request)
            sent += 1
        if requests:
            reason, verb = ("UserUpdated", "Updated") if name in wanted else ("UserDeleted", "Deleted")
            await ctx.event(reason, f"{verb} the user {name!r}, following spec.security.users.")
        if requests and ctx.clock.monotonic() > rested + _BURST:
            await asyncio.sleep(_PAUSE)
            rested = ctx.clock.monotonic()
    return sent


async def _connect(ctx: Context) -> tuple[Client, int]:
    """A healthy member, and its revision of the users and roles."""
    for client in (probe.client for probe in await ctx.probe() if probe.healthy and probe.client):
        with suppress(EtcdError):
            if (auth := await client.auth_status()).enabled:
                return client, auth.authRevision
    raise EtcdError("no member with a quorum and with authentication on lets the operator in.")


async def _report_outcome(ctx: Context, faults: list[str]) -> None:
    status = ctx.cluster.status
    record = status.record
    is_untaken = status.revocation not in ("", record.revocation)
    if faults:
        await _report(ctx, False, "InvalidSpec", " ".join(faults))
    elif is_untaken or record.ending_watches or (record.auth_was_off and ctx.cluster.spec.security.users):
        why = "Watches that are no longer allowed last until the members have restarted; see Synchronized."
        await ctx.report(None, ConditionUpdate(_CONDITION, False, "EndingWatches", why))
    else:
        await _report(ctx, True, "Synchronized", "Every listed user has exactly the rights in the spec.")


async def _report(ctx: Context, holds: bool | None, reason: str, message: str) -> None:
    if ctx.cluster.spec.security.users:
        await ctx.report(None, ConditionUpdate(_CONDITION, holds, reason, message, warning=holds is False))
    else:
        await ctx.report(drop=(_CONDITION,))


LOOP = Loop(Owner("users", ("revocation",), (_CONDITION,)), reconcile)
