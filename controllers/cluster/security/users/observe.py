"""Reads the listed users with their Secrets, and asks etcd about its own."""

from typing import Literal

from aetcd.rpc import auth_pb2, rpc_pb2

from common.errors import SpecError
from common.etcd.client import Client
from common.etcd.errors import LoginRefused, UserHasNoPassword
from common.kube.credentials import read_password
from controllers.cluster.security.users.plan import ROLE_PREFIX, ObservedUser, WantedUser, permissions_of
from controllers.runtime.context import Context

_NOBODYS_PASSWORD = "\n"  # a line's end is never part of a password from a Secret


async def wanted_users(ctx: Context, own_names: set[str]) -> tuple[dict[str, WantedUser], list[str]]:
    """The users by name, and what is wrong with any of them."""
    wanted = {}
    faults = []
    for index, user in enumerate(ctx.cluster.spec.security.users):
        field = f"spec.security.users[{index}]"
        password = None
        if user.name in own_names:
            faults.append(f"{field}.name: the operator itself logs in as {user.name!r}, so that user is left alone.")
            continue
        try:
            secret = user.password_secret
            password = secret and await read_password(ctx.kube, ctx.cluster, secret, f"{field}.passwordSecret")
        except SpecError as error:
            faults.append(f"{error}.")
        wanted[user.name] = WantedUser(permissions_of(user), password)
    return wanted, faults


async def observed_users(client: Client, wanted: dict[str, WantedUser], own_names: set[str]) -> dict[str, ObservedUser]:
    """Those that are listed, and those that once were."""
    users = (await client.call(rpc_pb2.AuthUserListRequest(), rpc_pb2.AuthUserListResponse)).users
    roles = (await client.call(rpc_pb2.AuthRoleListRequest(), rpc_pb2.AuthRoleListResponse)).roles
    marked = {role.removeprefix(ROLE_PREFIX) for role in roles if role.startswith(ROLE_PREFIX)}
    found = {}
    for name in sorted((marked - own_names) | wanted.keys()):
        permissions = await _permissions(client, ROLE_PREFIX + name) if name in marked else None
        found[name] = ObservedUser(None, permissions)
        if name in users:
            user = await client.call(rpc_pb2.AuthUserGetRequest(name=name), rpc_pb2.AuthUserGetResponse)
            password = await _try_password(client, name, wanted[name].password if name in wanted else None)
            found[name] = ObservedUser(frozenset(user.roles), permissions, password)
    return found


async def _permissions(client: Client, role: str) -> dict[tuple[bytes, bytes], str]:
    reply = await client.call(rpc_pb2.AuthRoleGetRequest(role=role), rpc_pb2.AuthRoleGetResponse)
    found: dict[tuple[bytes, bytes], str] = {}
    for permission in reply.perm:
        span = (permission.key, permission.range_end)
        # etcd can hold one range twice. That matches nothing that is wanted, so both are revoked.
        found[span] = "TWICE" if span in found else auth_pb2.Permission.Type.Name(permission.permType)
    return found


async def _try_password(client: Client, name: str, password: str | None) -> Literal["same", "other", "none"]:
    """Only a login shows whether a user has a password at all."""
    try:
        await client.log_in(name, password or _NOBODYS_PASSWORD)
    except LoginRefused as error:
        return "none" if isinstance(error, UserHasNoPassword) else "other"
    return "same"
