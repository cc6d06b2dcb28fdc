"""Root's login: turning authentication on and off, and following a new password in its Secret."""

import secrets
from dataclasses import replace
from typing import Any

from aetcd.rpc import rpc_pb2

from common.etcd import Client, EtcdError
from controllers.runtime.context import UNTIL_CHANGED, Context


async def set_auth(client: Client, enabled: bool) -> None:
    """Can be repeated from any point."""
    if (await _auth(client, "AuthStatus", "AuthStatusRequest")).enabled == enabled:
        return
    if not enabled:
        await _auth(client, "AuthDisable", "AuthDisableRequest")
        return
    password = client.endpoint.access.password
    try:
        # A user made without a password could never be given one.
        await _auth(client, "UserAdd", name="root", password=password or secrets.token_hex(24))
    except EtcdError as error:
        if "already exists" not in str(error):
            raise
        if password:
            await _auth(client, "UserChangePassword", name="root", password=password)
    await _auth(client, "UserGrantRole", user="root", role="root")
    await _auth(client, "AuthEnable", "AuthEnableRequest")


async def follow_password(context: Context) -> float | None:
    """Gives root the Secret's new password, by root's certificate or by the old password if this process knew it."""
    security, record = context.cluster.spec.security, context.cluster.status.record
    if not (record.auth and security.root_password_secret) or record.swap or context.cluster.spec.paused:
        return UNTIL_CHANGED
    access, known = (await context.credentials()).access, context.notes.get("password", "")
    if access.password == known:
        return None
    for client in (probe.client for probe in await context.survey() if probe.client):
        try:
            await client.root_metadata()
        except EtcdError as error:
            if not error.refused_login:
                continue
            as_before = context.clients.to(replace(client.endpoint, access=replace(access, password=known)))
            await _auth(as_before, "UserChangePassword", name="root", password=access.password)
            await context.event("PasswordChanged", "Root has the new password from its Secret.")
        context.notes["password"] = access.password
        break
    return None


async def _auth(client: Client, method: str, request: str = "", **fields: Any) -> Any:
    return await client.call("Auth", method, getattr(rpc_pb2, request or f"Auth{method}Request")(**fields))
