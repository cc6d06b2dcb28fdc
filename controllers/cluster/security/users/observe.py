"""Asks etcd about its users."""

from typing import Literal

from aetcd.rpc import auth_pb2, rpc_pb2

from common.etcd.client import Client
from common.etcd.errors import LoginRefused, UserHasNoPassword
from common.etcd.users import ROLE_PREFIX, WantedUser
from controllers.cluster.security.users.plan import ObservedUser

_NOBODYS_PASSWORD = "\n"  # a line's end is never part of a password from a Secret


async def observed_users(client: Client, wanted: dict[str, WantedUser], skipped: set[str]) -> dict[str, ObservedUser]:
    """Those that are listed, and those that once were."""
    users = (await client.call(rpc_pb2.AuthUserListRequest(), rpc_pb2.AuthUserListResponse)).users
    roles = (await client.call(rpc_pb2.AuthRoleListRequest(), rpc_pb2.AuthRoleListResponse)).roles
    marked = {role.removeprefix(ROLE_PREFIX) for role in roles if role.startswith(ROLE_PREFIX)}
    found = {}
    for name in sorted((marked | wanted.keys()) - skipped):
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
