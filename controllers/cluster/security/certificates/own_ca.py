"""Issues the certificates from a CA in a Secret, which the operator makes unless the spec names one."""

from dataclasses import replace

from common.api.model import Json
from common.api.names import GROUP
from common.api.status import ISSUING, ROTATE_CA
from common.digest import digest
from common.errors import SpecError
from common.kube.client import data_of, secret_with
from common.kube.errors import ObjectRefused
from common.units import timestamp
from controllers.cluster.security.certificates import cert_manager
from controllers.cluster.security.certificates.authority import Authority, as_pem, issue, new_authority, read_authority
from controllers.cluster.security.certificates.leaves import Leaf
from controllers.cluster.security.certificates.observe import CHANGED, find, is_ours, read_published
from controllers.cluster.security.certificates.plan import Members, ObservedState, Publish, Wait, is_rotating, plan
from controllers.cluster.security.certificates.status import note_request, refuse_request, waiting
from controllers.runtime.context import Context

_ROTATED_FOR = f"{GROUP}/rotated-for"
"""On the CA's Secret: a hash of the request that it answers. It is written with the CA, so a request runs once."""
_FIELD = "spec.security.tls.caSecret"
_TLS_SECRET = "kubernetes.io/tls"


async def follow(ctx: Context, leaves: list[Leaf], members: Members) -> list[Publish] | Wait | None:
    """Returns what it has written, or why it has not. Raises SpecError."""
    cluster = ctx.cluster
    secrets = {leaf.secret: found for leaf in leaves if (found := await find(ctx, "Secret", leaf.secret))}
    for secret in secrets.values():
        await cert_manager.release(ctx, secret)
    secret, authority = await _authority(ctx)
    observed = ObservedState(
        now=ctx.clock.now(),
        leaves=leaves,
        authority=authority,
        published={name: read_published(found) for name, found in secrets.items()},
        members=members,
        in_use=frozenset(cluster.issued.secrets_in(cluster.status.record.tls)),
        is_paused=cluster.spec.paused,
        has_clients=bool(cluster.status.record.epoch and not cluster.status.record.asleep),
    )
    if cluster.open_request(ROTATE_CA):
        observed = replace(observed, authority=await _take_request(ctx, secret, observed))
    action = plan(observed)
    if isinstance(action, list):
        await _publish_all(ctx, observed.authority, action, secrets)
        return action
    for secret in secrets.values():  # one may be left from an earlier EtcdCluster of this name
        await _keep_metadata(ctx, secret, cluster.child_metadata(secret["metadata"]["name"]))
    return action


async def _authority(ctx: Context) -> tuple[Json, Authority]:
    cluster = ctx.cluster
    named = cluster.spec.security.tls.ca_secret
    name = named or cluster.issued.authority
    secret = await find(ctx, "Secret", name)
    if named and not secret:
        raise SpecError(_FIELD, f"Secret {name!r} does not exist in namespace {cluster.namespace}")
    if not secret:
        secret = await _write_authority(ctx, None, None)
        await ctx.event("CACreated", f"Made a CA in the Secret {name}. Keep a copy of it outside the cluster.")
    if not named and not is_ours(ctx, secret):
        why = "it was not made by this operator, and the members would let in all that it has signed"
        advice = "To use it all the same, name it in spec.security.tls.caSecret. Otherwise name another CA there"
        raise SpecError(f"The Secret {name}", f"{why}. {advice}")
    if not named:
        secret = await _keep_metadata(ctx, secret, cluster.lasting_metadata(name))
    path = _FIELD if named else f"The Secret {name}"
    return secret, read_authority(path, data_of(secret), ctx.clock.now())


async def _write_authority(ctx: Context, found: Json | None, predecessor: Authority | None) -> Json:
    """It never takes the place of a CA that has not been read."""
    cluster = ctx.cluster
    authority = new_authority(cluster.name, ctx.clock.now(), ctx.ports.randomness, predecessor)
    metadata = cluster.lasting_metadata(cluster.issued.authority)
    metadata["annotations"][_ROTATED_FOR] = digest(cluster.annotation(ROTATE_CA))
    secret = secret_with(metadata, authority.data, _TLS_SECRET)
    ctx.forget("Secret")
    if not found:
        return await ctx.kube.create(secret)
    change = {"annotations": metadata["annotations"], "resourceVersion": found["metadata"]["resourceVersion"]}
    return await ctx.kube.patch(found, {"metadata": change, "data": secret["data"]})


async def _take_request(ctx: Context, secret: Json, observed: ObservedState) -> Authority:
    cluster = ctx.cluster
    tls = cluster.spec.security.tls
    name = secret["metadata"]["name"]
    if secret["metadata"].get("annotations", {}).get(_ROTATED_FOR) == digest(cluster.annotation(ROTATE_CA)):
        await note_request(ctx, waiting(Wait(ISSUING, "The CA is new.")))
    elif tls.ca_secret:
        await refuse_request(ctx, f"the CA in {name} is your own. Write a new one into that Secret")
    elif any(tls.side(side)[1] for side in ("peer", "server", "client") if not tls.side(side)[0]):
        await refuse_request(
            ctx, "the spec names the trusted CAs, so the operator could not add a new one. Remove those"
        )
    elif not (is_rotating(observed) or cluster.spec.paused):
        written = await _write_authority(ctx, secret, observed.authority)
        await ctx.event("CARotating", f"The Secret {name} has a new CA. Replace your copy outside the cluster.")
        return read_authority(name, data_of(written), observed.now)
    return observed.authority


async def _publish_all(ctx: Context, authority: Authority, writes: list[Publish], secrets: dict[str, Json]) -> None:
    """A Secret that is refused holds up no other."""
    refusals = []
    for write in writes:
        try:
            await _publish(ctx, authority, write, secrets.get(write.leaf.secret))
        except ObjectRefused as refusal:
            refusals.append(refusal)
    if refusals:
        raise refusals[0]


async def _publish(ctx: Context, authority: Authority, write: Publish, found: Json | None) -> None:
    leaf = write.leaf
    now = ctx.clock.now()
    data = {"ca.crt": as_pem(*write.trusted)}
    if leaf.endpoints:
        data["endpoints"] = leaf.endpoints.encode()
    if write.issues:
        data |= issue(authority, leaf, now, ctx.ports.randomness)
    metadata = ctx.cluster.child_metadata(leaf.secret)
    if write.is_a_step:
        metadata["annotations"][CHANGED] = timestamp(now)
    secret = secret_with(metadata, data, _TLS_SECRET)
    ctx.forget("Secret", "credentials")
    if not found:
        await ctx.kube.create(secret)
        return
    metadata["resourceVersion"] = found["metadata"]["resourceVersion"]
    await ctx.kube.patch(found, {"metadata": metadata, "data": secret["data"]})
    if write.issues and leaf.kind != "user":
        await ctx.event("CertificateIssued", f"The Secret {leaf.secret} has a new certificate.")


async def _keep_metadata(ctx: Context, found: Json, wanted: Json) -> Json:
    metadata = found["metadata"]
    has_all = all(wanted[part].items() <= metadata.get(part, {}).items() for part in ("labels", "annotations"))
    if has_all and metadata.get("ownerReferences", []) == wanted["ownerReferences"]:
        return found
    ctx.forget("Secret")
    return await ctx.kube.patch(found, {"metadata": wanted})
