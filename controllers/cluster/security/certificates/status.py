"""What the loop reports: the binding, the issued Secrets, and the condition CertificatesReady."""

from collections.abc import Iterable
from datetime import datetime

from common.api.cluster import Cluster
from common.api.model import Json
from common.api.names import GROUP
from common.api.status import CERTIFICATES_READY, ROTATE_CA, CertificatesStatus, Status
from common.kube.credentials import Credentials
from common.kube.report import ConditionUpdate, Owner
from controllers.cluster.security.certificates.faults import TRUSTS, certificate_faults, gateway_fault, trust_annotation
from controllers.cluster.security.certificates.plan import Members, Wait
from controllers.runtime.context import Context

OWNER = Owner("certificates", ("binding", "certificates"), (CERTIFICATES_READY,))
LOADING = "Loading"


def current(cluster: Cluster) -> CertificatesStatus:
    return cluster.status.certificates or CertificatesStatus()


async def note_secrets(ctx: Context, names: Iterable[str]) -> None:
    await ctx.report(Status(certificates=current(ctx.cluster) | CertificatesStatus(secrets=sorted(names))))


async def note_request(ctx: Context, *updates: ConditionUpdate) -> None:
    cluster = ctx.cluster
    handled = cluster.requests.add(ROTATE_CA, cluster.annotation(ROTATE_CA))[ROTATE_CA]
    await ctx.report(Status(certificates=current(cluster) | CertificatesStatus(handled=handled)), *updates)


async def refuse_request(ctx: Context, why: str) -> None:
    await ctx.event("RequestRefused", f"{GROUP}/{ROTATE_CA}: {why}.", warning=True)
    await note_request(ctx)


def waiting(wait: Wait) -> ConditionUpdate:
    return ConditionUpdate(CERTIFICATES_READY, False, wait.reason, wait.why, warning=wait.reason == "UntrustedCA")


def wrong(reason: str, message: str) -> ConditionUpdate:
    return ConditionUpdate(CERTIFICATES_READY, False, reason, message, warning=True)


def judge(
    cluster: Cluster, credentials: Credentials, pods: list[Json], members: Members, now: datetime
) -> ConditionUpdate:
    """Whether the running members have all that the Secrets hold, whoever has written those."""
    faults = certificate_faults(cluster, credentials, now, pods)
    if 0 in faults:
        return wrong("BadCertificate", f"{faults[0]}.")
    wanted = set(trust_annotation(credentials).get(TRUSTS, "").split())
    if behind := [name for name, trusted in members.trusts.items() if trusted != wanted]:
        why = f"{', '.join(behind)} must restart to load the trusted CAs that the Secrets have; see Synchronized."
        return ConditionUpdate(CERTIFICATES_READY, False, LOADING, why)
    if late := members.with_earlier_certificates:
        why = f"Waiting until {', '.join(late)} serve the certificates that the Secrets have."
        return ConditionUpdate(CERTIFICATES_READY, False, LOADING, why)
    if fault := gateway_fault(cluster, credentials):
        why = "etcd's HTTP API answers 503, because it needs a server certificate that is good for client auth too"
        advice = "Issue it again, or set spec.options.enable-grpc-gateway to false."
        return wrong("NoHTTPAPI", f"{why} ({fault}). {advice}")
    why = "Every running member serves the certificates that the Secrets have, and trusts their CAs and no others."
    return ConditionUpdate(CERTIFICATES_READY, True, "Current", why)
