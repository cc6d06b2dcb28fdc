"""Has cert-manager issue the certificates. It writes and renews the Secrets itself, also while the operator is down."""

import base64

from common.api.model import Json
from common.api.spec import IssuerReference
from common.api.status import ISSUING, ROTATE_CA
from common.digest import digest
from common.errors import SpecError
from common.kube.client import api_version, data_of
from common.kube.errors import NotFound
from controllers.cluster.security.certificates.authority import LIFETIME, RENEW_BEFORE
from controllers.cluster.security.certificates.leaves import Leaf
from controllers.cluster.security.certificates.observe import find, is_ours
from controllers.cluster.security.certificates.plan import Members, Wait
from controllers.cluster.security.certificates.status import refuse_request
from controllers.runtime.context import Context

KIND = "Certificate"
_FIELD = "spec.security.tls.issuerRef"
_MARK = "cert-manager.io/certificate-name"


async def follow(ctx: Context, issuer: IssuerReference, leaves: list[Leaf], members: Members) -> Wait | None:
    """Raises SpecError."""
    if ctx.cluster.open_request(ROTATE_CA):
        await refuse_request(ctx, "cert-manager issues the certificates, so the CA is its issuer's")
    found = {leaf: await find(ctx, KIND, leaf.secret) for leaf in leaves}
    if foreign := [leaf.secret for leaf, certificate in found.items() if certificate and not is_ours(ctx, certificate)]:
        raise SpecError(_FIELD, f"the Certificate {foreign[0]} exists and was not made by this operator")
    reference = issuer.model_dump()
    for leaf, certificate in found.items():
        has_another_issuer = not certificate or certificate["spec"]["issuerRef"] != reference
        if has_another_issuer and await _would_be_refused(ctx, leaf, members):
            why = "the running members may not trust the new issuer, so the certificates stay as they are"
            raise SpecError(_FIELD, f"{why}. Revert the spec, or set replicas to 0 and then back")
    waits = [await _keep(ctx, leaf, certificate, reference) for leaf, certificate in found.items()]
    return next(filter(None, waits), None)


async def _would_be_refused(ctx: Context, leaf: Leaf, members: Members) -> bool:
    """Whoever has named the trusted CAs rotates them by hand. A Secret that names this issuer will not change."""
    cluster = ctx.cluster
    tls = cluster.spec.security.tls
    is_in_use = leaf.secret in cluster.issued.secrets_in(cluster.status.record.tls)
    secret = await find(ctx, "Secret", leaf.secret) if is_in_use and members.trusts else None
    if not (secret and tls.issuer_ref):
        return False
    annotations = secret["metadata"].get("annotations", {})
    issued_by = [annotations.get(f"cert-manager.io/issuer-{part}") for part in ("name", "kind")]
    sides = ("peer",) if leaf.kind == "peer" else ("server", "client")
    is_by_hand = all(tls.side(side)[1] for side in sides) and cluster.condition("Synchronized").status == "True"
    return issued_by != [tls.issuer_ref.name, tls.issuer_ref.kind] and not is_by_hand


async def _keep(ctx: Context, leaf: Leaf, found: Json | None, issuer: Json) -> Wait | None:
    wanted = _certificate(ctx, leaf, issuer)
    is_owned = found and found["metadata"].get("ownerReferences") == wanted["metadata"]["ownerReferences"]
    if not (found and is_owned and _summary(found) == _summary(wanted)):
        ctx.forget(KIND)
        try:
            found = await ctx.kube.apply(wanted, ctx.owner.manager)
        except NotFound:
            raise SpecError(_FIELD, "cert-manager is not installed") from None
    ready: Json = next((c for c in found.get("status", {}).get("conditions", []) if c["type"] == "Ready"), {})
    secret = await find(ctx, "Secret", leaf.secret)
    is_current = ready.get("observedGeneration") == found["metadata"]["generation"]
    if not (secret and is_current and ready.get("status") == "True"):
        look = f"kubectl -n {ctx.cluster.namespace} describe certificaterequests"
        return Wait(ISSUING, f"Waiting for cert-manager to issue {leaf.secret}. If that lasts, see: {look}")
    await _complete(ctx, leaf, secret)
    return None


async def _complete(ctx: Context, leaf: Leaf, secret: Json) -> None:
    """cert-manager knows no endpoints, and would leave the key behind when the cluster is deleted."""
    owners = secret["metadata"].get("ownerReferences", [])
    others = [owner for owner in owners if owner["kind"] != "EtcdCluster"]
    is_owned = any(owner["uid"] == ctx.cluster.uid for owner in owners)
    if is_owned and data_of(secret).get("endpoints", b"") == leaf.endpoints.encode():
        return
    data = {"endpoints": base64.b64encode(leaf.endpoints.encode()).decode() or None}
    ctx.forget("Secret")
    await ctx.kube.patch(
        secret, {"metadata": {"ownerReferences": [*others, ctx.cluster.owner_reference]}, "data": data}
    )


async def release(ctx: Context, secret: Json) -> None:
    """Ends cert-manager's care of a Secret."""
    name = secret["metadata"].get("annotations", {}).get(_MARK)
    if name:
        await delete(ctx, name)
        issuer = {f"cert-manager.io/issuer-{part}": None for part in ("name", "kind", "group")}
        patched = await ctx.kube.patch(secret, {"metadata": {"annotations": {_MARK: None, **issuer}}})
        secret.update(patched)


async def delete(ctx: Context, name: str) -> None:
    found = await ctx.kube.get(KIND, ctx.cluster.namespace, name)
    if found and is_ours(ctx, found):
        await ctx.kube.delete(found)


def _summary(certificate: Json) -> str:
    """Of what can differ. cert-manager's webhook may respell the rest."""
    parts = ("commonName", "dnsNames", "ipAddresses", "uris", "usages", "issuerRef", "secretName", "secretTemplate")
    return digest([certificate["spec"].get(part) for part in parts])


def _certificate(ctx: Context, leaf: Leaf, issuer: Json) -> Json:
    metadata = ctx.cluster.child_metadata(leaf.secret)
    names = {
        "commonName": leaf.common_name,
        "dnsNames": list(leaf.dns_names),
        "ipAddresses": list(leaf.addresses),
        # cert-manager wants a name of some kind.
        "uris": [] if leaf.common_name or leaf.dns_names else [f"urn:etcd-operator:{leaf.secret}"],
    }
    spec = {
        "secretName": leaf.secret,
        "secretTemplate": {part: metadata[part] for part in ("labels", "annotations")},
        "issuerRef": issuer,
        "duration": f"{LIFETIME.total_seconds() / 3600:.0f}h",
        "renewBefore": f"{RENEW_BEFORE.total_seconds() / 3600:.0f}h",
        "privateKey": {"algorithm": "ECDSA", "size": 256, "rotationPolicy": "Always"},
        "usages": ["digital signature", "client auth", *["server auth"] * leaf.is_for_members],
        **{part: value for part, value in names.items() if value},
    }
    return {"apiVersion": api_version(KIND), "kind": KIND, "metadata": metadata, "spec": spec}
