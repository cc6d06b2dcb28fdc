"""Tries root's login when this process starts, and whenever the Secret has a new password."""

from dataclasses import dataclass, field

from common.api.cluster import Cluster
from common.api.phase import Phase
from common.etcd.client import Client
from common.etcd.errors import EtcdError, LoginRefused, UserHasNoPassword
from controllers.cluster.security.certificates.faults import certificate_faults
from controllers.cluster.security.login.plan import Login, ObservedState
from controllers.runtime.context import Context


@dataclass
class LastLogin:
    password: str | None = field(default=None, repr=False)
    """The one that last worked. It is stored nowhere, so a new process needs root's certificate to change it."""


@dataclass(frozen=True)
class Observation:
    state: ObservedState
    client: Client | None = None
    """Of the member that has answered."""


def has_login(cluster: Cluster) -> bool:
    record = cluster.status.record
    return record.auth and record.phase not in (Phase.RESTORING, Phase.HIBERNATING) and not cluster.spec.paused


async def observe(ctx: Context) -> Observation:
    credentials = await ctx.credentials()
    is_due = credentials.password != ctx.state(LastLogin).password
    probes = await ctx.probe() if is_due else []
    for client in (probe.client for probe in probes if probe.client):
        login = await _try_login(client)
        if login != Login.NOT_TRIED:
            state = ObservedState(
                login,
                wants_auth=has_login(ctx.cluster) and ctx.cluster.spec.security.enable_auth,
                has_password=bool(client.endpoint.access.password),
                has_certificate=0 not in certificate_faults(ctx.cluster, credentials, ctx.clock.now()),
            )
            return Observation(state, client)
    return Observation(ObservedState(Login.NOT_TRIED))


async def _try_login(client: Client) -> Login:
    try:
        await client.root_metadata()
        enabled = (await client.auth_status()).enabled
    except EtcdError as error:
        if not (isinstance(error, LoginRefused) and client.endpoint.access.password):
            return Login.NOT_TRIED
        return Login.ROOT_HAS_NO_PASSWORD if isinstance(error, UserHasNoPassword) else Login.WRONG_PASSWORD
    return Login.WORKS if enabled else Login.AUTHENTICATION_IS_OFF
