"""The cluster as a source of data: the member to read from."""

from dataclasses import dataclass, replace

from backup.catalog.locate import Locator
from backup.errors import BackupError, BackupRefused
from common.etcd.client import Client
from common.etcd.errors import EtcdError, LoginRefused
from common.etcd.target import Probe
from common.etcd.versions import DEFAULT, Version
from controllers.backup_schedule.ledgers import ledger
from controllers.backup_schedule.members import Members, ranked
from controllers.runtime.context import Context

_NO_LOGIN = (
    "etcd checks root's password only with a quorum, and no client certificate logs in as root. "
    "Bring the members back, or restore latest"
)


class NoSource(BackupError):
    """No member answers."""


class NoLogin(BackupRefused):
    """Members answer, but the operator cannot log in to them."""


def locator(ctx: Context) -> Locator:
    flags = ctx.settings
    return Locator(ctx.cluster, ctx.kube.secret, ctx.ports.stores, flags.ambient_s3, flags.ambient_azure, ledger(ctx))


def minor_of(ctx: Context) -> str:
    version = ctx.cluster.status.record.version or ctx.cluster.spec.version.strip()
    return (Version.parse(version) if version else DEFAULT).series


@dataclass(frozen=True)
class Chosen:
    members: Members
    probe: Probe
    client: Client
    """It can log in to that member, also without a quorum."""


async def choose_member(ctx: Context) -> Chosen:
    members = await Members.ask(ctx)
    probes = members.probes
    if not (probe := next(iter(ranked(ctx.cluster, probes)), None)) or not (client := probe.client):
        errors = [probe.error for probe in probes if probe.error]
        if not ctx.cluster.status.ready and any(error.login_unanswered for error in errors):
            raise NoLogin(_NO_LOGIN)
        raise NoSource("no member answers" + next((f": {error}" for error in errors), ""))
    if probe.peers is not None or not client.endpoint.access.password:
        return Chosen(members, probe, client)
    # Without a quorum only the certificate can log in, unless authentication is off.
    client = ctx.clients.to(replace(client.endpoint, access=client.endpoint.access.without_passwords))
    try:
        await client.hash_kv(2**62)  # needs root, and reads nothing
    except LoginRefused:
        raise (NoSource if ctx.cluster.status.ready else NoLogin)(_NO_LOGIN) from None
    except EtcdError:
        pass  # the revision is in the future
    return Chosen(members, probe, client)
