"""The calls that ask about root's login, and those that change it."""

from aetcd.rpc import rpc_pb2

from common.etcd.client import Client
from common.etcd.errors import LoginRefused, UserHasNoPassword
from common.ports import Randomness
from controllers.cluster.plan.state import Login


async def try_passwords(client: Client) -> Login:
    """Call it only while authentication is on."""
    passwords = client.endpoint.access.passwords
    for password in passwords:
        try:
            await client.log_in("root", password)
        except UserHasNoPassword:
            return Login(True, "impossible")
        except LoginRefused:
            continue
        return Login(True, "newest" if password == passwords[0] else "former")
    return Login(True, "unknown" if passwords else "")


async def set_root_password(client: Client, password: str) -> None:
    await client.send(rpc_pb2.AuthUserChangePasswordRequest(name="root", password=password))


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
