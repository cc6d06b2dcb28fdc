"""The login that new data gets, whether it is restored or empty."""

from contextlib import suppress
from dataclasses import replace

from backup.restore.login import Login, login_for
from common.api.record import Record
from common.errors import SpecError
from common.etcd.endpoint import Access
from common.kube.pods import etcd_flags
from common.kube.users import ListedUsers, read_users
from controllers.runtime.context import Context


async def listed_users(ctx: Context, access: Access) -> ListedUsers:
    """Raises SpecError."""
    return await ctx.read("users", lambda: read_users(ctx.kube, ctx.cluster, access))


async def todays_login(ctx: Context, record: Record, id: str) -> Login:
    """Raises SpecError."""
    credentials = await ctx.credentials(record)
    access = credentials.access
    if credentials.remembered:  # a password that is not yet remembered could be gone before the members start
        access = replace(access, password=credentials.remembered[0])
    if not (record.epoch or ctx.cluster.spec.security.root_password_secret):  # it is an earlier cluster's
        access = access.without_passwords
    if not (record.auth and ctx.cluster.spec.security.enable_auth):
        return login_for(access, id)
    pods = await ctx.children("Pod") if record.epoch else []
    # A restore keeps the settings that the members run with, and those may not ask for a certificate yet.
    takes_certificates = all("client-cert-auth" in etcd_flags(pod["spec"]) for pod in pods)
    can_log_in = access.password or (access.common_name == "root" and takes_certificates)
    users = None
    with suppress(SpecError):
        users = (await listed_users(ctx, access)).wanted
    return login_for(access, id, bool(can_log_in), users)
