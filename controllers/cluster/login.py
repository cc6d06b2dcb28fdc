"""Root's login: turning authentication on and off, and following a new password in its Secret."""

import secrets
from dataclasses import replace
from typing import Any

from aetcd.rpc import rpc_pb2

from common.cluster import Cluster
from common.etcd import Client, EtcdError
from common.lease import Priority
from controllers.cluster.certificates import certificate_faults
from controllers.runtime.context import UNTIL_CHANGED, Context

_NO_PASSWORD = "password was given for no password user"


async def set_auth(client: Client, enabled: bool) -> None:
    """Can be repeated from any point."""
    if (await _auth(client, "AuthStatus", "AuthStatusRequest")).enabled == enabled:
        return
    if not enabled:
        await _auth(client, "AuthDisable", "AuthDisableRequest")
        return
    # A user that was made without a password can never be given one, so root is made again, and always with one.
    password = client.endpoint.access.password
    if "root" in (users := list((await _auth(client, "UserList")).users)) and password:
        await _auth(client, "UserDelete", name="root")
    if "root" not in users or password:
        await _auth(client, "UserAdd", name="root", password=password or secrets.token_hex(24))
    await _auth(client, "UserGrantRole", user="root", role="root")
    await _auth(client, "AuthEnable", "AuthEnableRequest")


async def follow_password(context: Context) -> float | None:
    """Checks root's login when this process starts, and whenever the Secret has a new password."""
    if not _has_login(context.cluster):
        return UNTIL_CHANGED
    password = (await context.credentials()).password
    if password != context.notes.get("password"):
        for client in (probe.client for probe in await context.survey() if probe.client):
            if await _follow(context, client):
                context.notes["password"] = password
                break
    return UNTIL_CHANGED if not password and context.notes.get("password") == "" else None


def _has_login(cluster: Cluster) -> bool:
    record = cluster.status.record
    return record.auth and not (record.swap or record.asleep or cluster.spec.paused)


async def _follow(context: Context, client: Client) -> bool:
    """False if this member cannot tell. Root's certificate changes the password, or the old one if it is known."""
    access = client.endpoint.access
    try:
        await client.root_metadata()
        enabled = (await _auth(client, "AuthStatus", "AuthStatusRequest")).enabled
    except EtcdError as error:
        if not (error.refused_login and access.password):
            return False
        if _NO_PASSWORD in str(error):
            return await _make_root_again(context, client)
        old = replace(access, password=context.notes.get("password", ""))
        as_before = context.clients.to(replace(client.endpoint, access=old))
        await _auth(as_before, "UserChangePassword", name="root", password=access.password)
        await _announce(context, client)
        return True
    # Authentication is off if a controller died while it made root again.
    return enabled or await _make_root_again(context, client)


async def _make_root_again(context: Context, client: Client) -> bool:
    """etcd lets root be deleted only while authentication is off. Meanwhile clients still need their certificates."""
    if not await _may_make_root(context, client):
        return False
    async with context.maintenance("Setting up root's login", Priority.URGENT):
        if not await _may_make_root(context, client):
            return False
        context.notes.pop("password", None)  # whatever fails from here on, the next pass looks again
        context.check()
        await set_auth(client, False)
        await set_auth(client, True)
        await context.look_again()
        if not context.cluster.spec.security.enable_auth:  # the members' loop may have just found it off
            await set_auth(client, False)
            return False
    if client.endpoint.access.password:
        await _announce(context, client)
    return True


async def _may_make_root(context: Context, client: Client) -> bool:
    cluster, credentials = context.cluster, await context.credentials()
    wanted = _has_login(cluster) and cluster.spec.security.enable_auth
    # Without a password, a wrong certificate would lock the operator out.
    gets_in = bool(credentials.password) or 0 not in certificate_faults(cluster, credentials)
    return wanted and gets_in and credentials.password == client.endpoint.access.password


async def _announce(context: Context, client: Client) -> None:
    await client.root_metadata()  # etcd also acknowledges a change that it does not make
    await context.event("PasswordChanged", "Root has the new password from its Secret.")


async def _auth(client: Client, method: str, request: str = "", **fields: Any) -> Any:
    return await client.call("Auth", method, getattr(rpc_pb2, request or f"Auth{method}Request")(**fields))
