"""One pass: compare the users whenever the spec, a Secret or etcd's own revision of them has changed."""

from contextlib import suppress
from dataclasses import dataclass, field

from common.errors import SpecError
from common.etcd.client import Client
from common.etcd.errors import EtcdError
from common.kube.report import ConditionUpdate, Owner
from controllers.cluster.security.login.observe import has_login
from controllers.cluster.security.users.observe import observed_users, wanted_users
from controllers.cluster.security.users.plan import changes
from controllers.runtime.context import UNTIL_CHANGED, Context, Loop

_CONDITION = "UsersReady"


@dataclass
class _Compared:
    """What need not be looked at again."""

    epoch_without_users: str | None = None
    inputs: object = field(default=None, repr=False)
    """Of the last comparison: the epoch, etcd's revision of its users, and the wanted users."""


async def reconcile(ctx: Context) -> float | None:
    cluster = ctx.cluster
    security = cluster.spec.security
    compared = ctx.state(_Compared)
    if not security.users:
        await ctx.report(drop=(_CONDITION,))
    if not (security.enable_auth and has_login(cluster)):
        if security.users:
            await _report(ctx, None, "Waiting", "The users are set while the cluster serves and is not paused.")
        return UNTIL_CHANGED
    # Restored data may have users that are no longer listed, so each epoch is looked at once.
    if not security.users and compared.epoch_without_users == cluster.status.record.epoch:
        return UNTIL_CHANGED
    compared.epoch_without_users = None
    try:
        faults = await _synchronize(ctx)
    except (EtcdError, SpecError) as error:
        ctx.forget_all()
        if security.users:
            await _report(ctx, None, "Waiting", f"The users cannot be set: {error}")
        return 3
    if not security.users:
        compared.epoch_without_users = cluster.status.record.epoch
    elif faults:
        await _report(ctx, False, "InvalidSpec", " ".join(faults))
    else:
        await _report(ctx, True, "Synchronized", "Every listed user has exactly the rights in the spec.")
    return ctx.until_poll


async def _synchronize(ctx: Context) -> list[str]:
    client, revision = await _connect(ctx)
    own_names = {"root", client.endpoint.access.common_name}
    wanted, faults = await ctx.read("users", lambda: wanted_users(ctx, own_names))
    compared = ctx.state(_Compared)
    inputs = (ctx.cluster.status.record.epoch, revision, wanted)
    if compared.inputs != inputs:
        for name, observed in (await observed_users(client, wanted, own_names)).items():
            if requests := list(changes(name, wanted.get(name), observed)):
                for request in requests:
                    ctx.check()
                    await client.send(request)
                reason, verb = ("UserUpdated", "Updated") if name in wanted else ("UserDeleted", "Deleted")
                await ctx.event(reason, f"{verb} the user {name!r}, following spec.security.users.")
        compared.inputs = inputs  # our own changes raise the revision, so the next pass checks them
    return faults


async def _connect(ctx: Context) -> tuple[Client, int]:
    """A healthy member, and its revision of the users and roles."""
    for client in (probe.client for probe in await ctx.probe() if probe.healthy and probe.client):
        with suppress(EtcdError):
            if (auth := await client.auth_status()).enabled:
                return client, auth.authRevision
    raise EtcdError("no member with a quorum and with authentication on lets the operator in.")


async def _report(ctx: Context, holds: bool | None, reason: str, message: str) -> None:
    await ctx.report(None, ConditionUpdate(_CONDITION, holds, reason, message, warning=holds is False))


LOOP = Loop(Owner("users", conditions=(_CONDITION,)), reconcile)
