"""Root's login: turning authentication on and off, and following a new password in its Secret."""

from dataclasses import replace

from aetcd.rpc import rpc_pb2

from common.api.cluster import Cluster
from common.api.record import Phase
from common.etcd.client import Client
from common.etcd.errors import EtcdError, LoginRefused, UserHasNoPassword
from common.kube.lease import Priority
from common.ports import Randomness
from controllers.cluster.security.certificates.faults import certificate_faults
from controllers.runtime.context import UNTIL_CHANGED, Context


async def set_auth(client: Client, enabled: bool, randomness: Randomness) -> None:
    """Turns authentication on or off. It is safe to repeat after a failure at any point."""
    if (await client.auth_status()).enabled == enabled:
        return
    if not enabled:
        await client.send(rpc_pb2.AuthDisableRequest())
        return
    # A user that was made without a password can never be given one, so root is made again, and always with one.
    password = client.endpoint.access.password
    users = (await client.call(rpc_pb2.AuthUserListRequest(), rpc_pb2.AuthUserListResponse)).users
    if "root" in users and password:
        await client.send(rpc_pb2.AuthUserDeleteRequest(name="root"))
    if "root" not in users or password:
        await client.send(rpc_pb2.AuthUserAddRequest(name="root", password=password or randomness.token(24)))
    await client.send(rpc_pb2.AuthUserGrantRoleRequest(user="root", role="root"))
    await client.send(rpc_pb2.AuthEnableRequest())


async def follow_password(ctx: Context) -> float | None:
    """Checks root's login when this process starts, and whenever the Secret has a new password."""
    if not has_login(ctx.cluster):
        return UNTIL_CHANGED
    password = (await ctx.credentials()).password
    if password != ctx.notes.get("password"):
        for client in (probe.client for probe in await ctx.probe() if probe.client):
            if await _follow(ctx, client):
                ctx.notes["password"] = password
                break
    return UNTIL_CHANGED if not password and ctx.notes.get("password") == "" else None


def has_login(cluster: Cluster) -> bool:
    record = cluster.status.record
    return record.auth and record.phase not in (Phase.RESTORING, Phase.HIBERNATING) and not cluster.spec.paused


async def _follow(ctx: Context, client: Client) -> bool:
    """Gives root the new password, logged in by certificate or old password. False if this member cannot tell."""
    access = client.endpoint.access
    try:
        await client.root_metadata()
        enabled = (await client.auth_status()).enabled
    except EtcdError as error:
        if not (isinstance(error, LoginRefused) and access.password):
            return False
        if isinstance(error, UserHasNoPassword):
            return await _make_root_again(ctx, client)
        old = replace(access, password=ctx.notes.get("password", ""))
        as_before = ctx.clients.to(replace(client.endpoint, access=old))
        await as_before.send(rpc_pb2.AuthUserChangePasswordRequest(name="root", password=access.password))
        await _announce(ctx, client)
        return True
    # Authentication is off if a controller died while it made root again.
    return enabled or await _make_root_again(ctx, client)


async def _make_root_again(ctx: Context, client: Client) -> bool:
    """etcd lets root be deleted only while authentication is off. Meanwhile clients still need their certificates."""
    if not await _may_make_root(ctx, client):
        return False
    async with ctx.maintenance("Setting up root's login", Priority.URGENT):
        if not await _may_make_root(ctx, client):
            return False
        ctx.notes.pop("password", None)  # whatever fails from here on, the next pass looks again
        ctx.check()
        await set_auth(client, False, ctx.ports.randomness)
        await set_auth(client, True, ctx.ports.randomness)
        await ctx.refresh()
        if not ctx.cluster.spec.security.enable_auth:  # the members' loop may have just found it off
            await set_auth(client, False, ctx.ports.randomness)
            return False
    if client.endpoint.access.password:
        await _announce(ctx, client)
    return True


async def _may_make_root(ctx: Context, client: Client) -> bool:
    cluster, credentials = ctx.cluster, await ctx.credentials()
    wanted = has_login(cluster) and cluster.spec.security.enable_auth
    # Without a password, a wrong certificate would lock the operator out.
    gets_in = bool(credentials.password) or 0 not in certificate_faults(cluster, credentials, ctx.clock.now())
    return wanted and gets_in and credentials.password == client.endpoint.access.password


async def _announce(ctx: Context, client: Client) -> None:
    await client.root_metadata()  # etcd also acknowledges a change that it does not make
    await ctx.event("PasswordChanged", "Root has the new password from its Secret.")
