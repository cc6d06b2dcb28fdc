"""One pass: keep the issued Secrets, and say whether the members have what the Secrets hold."""

from contextlib import suppress
from dataclasses import dataclass, field

from common.api.status import CERTIFICATES_READY, ISSUING, ROTATE_CA, Binding, Status
from common.backoff import Backoff
from common.digest import digest
from common.errors import SpecError
from common.gate import NUDGE
from common.kube.credentials import Credentials
from common.kube.errors import ObjectRefused, StaleObject
from common.kube.report import ConditionUpdate
from controllers.cluster.security.certificates import cert_manager, own_ca, status
from controllers.cluster.security.certificates.faults import peers_admit_clients
from controllers.cluster.security.certificates.leaves import Leaf, Wanted, wanted_leaves
from controllers.cluster.security.certificates.observe import find, is_ours, observe_members, running_pods
from controllers.cluster.security.certificates.plan import Members, Wait
from controllers.runtime.context import UNTIL_CHANGED, Context, Loop


@dataclass
class _Polling:
    """No watch reports a change to a Secret or a Certificate."""

    backoff: Backoff = field(default_factory=lambda: Backoff(0.5, 30, factor=1.3))


async def reconcile(ctx: Context) -> float | None:
    cluster = ctx.cluster
    record = cluster.status.record
    if not record.serial:  # status is new or lost, and does not say yet whether the cluster is closed
        return UNTIL_CHANGED
    wanted = await _without_foreign(ctx, await _wanted(ctx))
    await _delete_unwanted(ctx, wanted.leaves)
    if cluster.open_request(ROTATE_CA) and not wanted.leaves and record.epoch:
        await status.refuse_request(ctx, "the operator issues no certificate for this cluster")
    if record.unmanaged or not (wanted.leaves or wanted.faults or cluster.tls.peer_secret or cluster.tls.server_secret):
        await ctx.report(Status(binding=None), drop=(CERTIFICATES_READY,))
        return UNTIL_CHANGED
    try:
        update = await _follow(ctx, wanted)
    except SpecError as error:
        update = status.wrong("InvalidSpec", f"{error}.")
    except ObjectRefused as error:
        update = status.wrong("ObjectRefused", f"The certificates cannot be written. {error}.")
    if not update:
        return 0
    client = next((leaf for leaf in wanted.leaves if leaf.kind == "client"), None)
    has_binding = client and await find(ctx, "Secret", client.secret)
    await ctx.report(Status(binding=Binding(name=client.secret) if client and has_binding else None), update)
    if update.holds or update.reason == "NoHTTPAPI":
        return None
    ctx.forget_all(but=ctx.watched)
    backoff = ctx.state(_Polling).backoff
    backoff.reset_on_change(update)
    return backoff.fail(ctx.clock)


async def _follow(ctx: Context, wanted: Wanted) -> ConditionUpdate | None:
    """None when it has written, and has to look again."""
    credentials = None
    if await running_pods(ctx):
        with suppress(SpecError):  # a missing Secret may be about to be issued
            credentials = await ctx.credentials()
    members = await observe_members(ctx, credentials)
    if credentials:
        await _hurry_kubelets(ctx, credentials, members)
    issuer = ctx.cluster.spec.security.tls.issuer_ref
    outcome: object = None
    if wanted.leaves and issuer:
        outcome = await cert_manager.follow(ctx, issuer, wanted.leaves, members)
    elif wanted.leaves:
        outcome = await own_ca.follow(ctx, wanted.leaves, members)
    if isinstance(outcome, list):
        return None
    if wanted.faults:
        return status.wrong("InvalidSpec", " ".join(wanted.faults))
    if isinstance(outcome, Wait):
        return status.waiting(outcome)
    if ctx.cluster.open_request(ROTATE_CA):
        return status.waiting(Wait(ISSUING, "The request for a new CA waits until spec.paused is unset."))
    return status.judge(ctx.cluster, await ctx.credentials(), await running_pods(ctx), members, ctx.clock.now())


async def _wanted(ctx: Context) -> Wanted:
    cluster = ctx.cluster
    wanted = wanted_leaves(cluster)
    if not cluster.spec.security.tls.peer_secret or all(leaf.kind != "user" for leaf in wanted.leaves):
        return wanted
    try:
        return wanted_leaves(cluster, peers_admit_clients(cluster, await ctx.credentials()))
    except SpecError:  # it is not known whom the peers trust, so no user gets its first certificate
        issued = status.current(cluster).secrets
        return Wanted([leaf for leaf in wanted.leaves if leaf.kind != "user" or leaf.secret in issued], wanted.faults)


async def _without_foreign(ctx: Context, wanted: Wanted) -> Wanted:
    kept = Wanted([], list(wanted.faults))
    for leaf in wanted.leaves:
        found = await find(ctx, "Secret", leaf.secret)
        if found and not is_ours(ctx, found):
            why = f"The Secret {leaf.secret} exists and was not made by this operator"
            kept.faults.append(f"{why}. Delete it, or use another name for the EtcdCluster.")
        else:
            kept.leaves.append(leaf)
    return kept


async def _delete_unwanted(ctx: Context, leaves: list[Leaf]) -> None:
    """Status lists a Secret before it is made, so none is left behind."""
    cluster = ctx.cluster
    wanted = {leaf.secret for leaf in leaves}
    listed = set(status.current(cluster).secrets)
    for name in sorted(listed - wanted - {cluster.issued.authority, cluster.login_name}):
        secret = await ctx.kube.get("Secret", cluster.namespace, name)
        with suppress(ObjectRefused):  # an install may do without the rights to cert-manager's objects
            await cert_manager.delete(ctx, name)
        if secret and is_ours(ctx, secret):
            await ctx.kube.delete(secret)
    await status.note_secrets(ctx, wanted)


async def _hurry_kubelets(ctx: Context, credentials: Credentials, members: Members) -> None:
    nudge = digest([pair and pair.certificate for pair in (credentials.server, credentials.peer)])
    for pod in [] if ctx.cluster.spec.paused else await running_pods(ctx):
        metadata = pod["metadata"]
        if metadata["name"] in members.with_earlier_certificates and metadata["annotations"].get(NUDGE) != nudge:
            with suppress(StaleObject, ObjectRefused):
                await ctx.kube.patch(pod, {"metadata": {"annotations": {NUDGE: nudge}}})


LOOP = Loop(status.OWNER, reconcile, rest=2, rereads_on_status=False)
