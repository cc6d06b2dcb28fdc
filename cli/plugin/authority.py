"""`kubectl etcd rotate-ca`: show, ask, request, follow."""

from cli.plugin.members import confirmed, not_taken
from cli.plugin.requests import Request
from cli.plugin.session import Failure, Session
from cli.plugin.text import printable
from common.api.cluster import Cluster
from common.api.status import CERTIFICATES_READY, ROTATE_CA
from common.system import CLOCK
from common.units import timestamp


async def rotate(session: Session, dry_run: bool, yes: bool, wait: bool, timeout: str) -> None:
    request = Request.of(ROTATE_CA, wait, timeout)
    cluster = session.managed.cluster
    tls = cluster.spec.security.tls
    if not cluster.issued.secrets_in(cluster.tls):
        raise Failure("the operator issues no certificate for this cluster")
    if tls.issuer_ref:
        raise Failure("cert-manager issues the certificates, so the CA is its issuer's")
    if tls.ca_secret:
        raise Failure(f"the CA is your own; write a new one into the Secret {tls.ca_secret}, and the operator follows")
    steps = [
        f"Makes a new CA in the Secret {cluster.issued.authority}, and issues every certificate again.",
        "The members restart twice, one at a time. Clients get three minutes for each of two steps.",
        "A client that has a copy of its certificate, and does not reload it, is refused at the end.",
    ]
    facts = {"secrets": cluster.status.certificates.secrets if cluster.status.certificates else []}
    before = await _authority(session)
    if not confirmed(session, facts, steps, dry_run, yes):
        return
    if not await request.make(session, timestamp(CLOCK.now()), _rotating):
        return
    if await _authority(session) == before:
        raise Failure("the operator has refused the request; the Event RequestRefused says why")
    session.print(facts, printable("The old CA is trusted no more. Replace your copy of the CA outside the cluster."))


async def _authority(session: Session) -> str:
    """Which CAs are trusted. It is read from an issued Secret, because the CA's own has the key."""
    cluster = session.cluster
    name = min(cluster.issued.secrets_in(cluster.tls))
    secret = await session.kube.get("Secret", cluster.namespace, name) or {}
    return str(secret.get("data", {}).get("ca.crt"))


def _rotating(cluster: Cluster, value: str) -> str | None:
    condition = cluster.condition(CERTIFICATES_READY)
    if not cluster.requests.has(ROTATE_CA, value):
        return not_taken(cluster, ROTATE_CA, value)
    return None if condition.status == "True" else condition.message
