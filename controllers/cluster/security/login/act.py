"""The calls that change root, and turn authentication on and off."""

from dataclasses import replace
from typing import assert_never

from aetcd.rpc import rpc_pb2

from common.etcd.client import Client
from common.ports import Randomness
from controllers.cluster.security.login.observe import LastLogin
from controllers.cluster.security.login.plan import Action
from controllers.runtime.context import Context


async def act(ctx: Context, client: Client, action: Action) -> None:
    last = ctx.state(LastLogin)
    access = client.endpoint.access
    match action:
        case Action.REMEMBER:
            last.password = access.password
        case Action.CHANGE_PASSWORD:
            # Without the old password, root's certificate logs in.
            as_before = ctx.clients.to(replace(client.endpoint, access=replace(access, password=last.password or "")))
            await as_before.send(rpc_pb2.AuthUserChangePasswordRequest(name="root", password=access.password))
            await _confirm(ctx, client)
        case Action.MAKE_ROOT_AGAIN:
            last.password = None  # whatever fails from here on, the next pass looks again
            ctx.check()
            # etcd lets root be deleted only while authentication is off. Clients still need their certificates.
            await set_auth(client, False, ctx.ports.randomness)
            await set_auth(client, True, ctx.ports.randomness)
        case Action.CONFIRM:
            await _confirm(ctx, client)
        case Action.TURN_OFF:
            await set_auth(client, False, ctx.ports.randomness)
        case _:
            assert_never(action)


async def _confirm(ctx: Context, client: Client) -> None:
    password = client.endpoint.access.password
    if password:
        await client.root_metadata()  # etcd also acknowledges a change that it does not make
        await ctx.event("PasswordChanged", "Root has the new password from its Secret.")
    ctx.state(LastLogin).password = password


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
