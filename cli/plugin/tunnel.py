"""Reaches the members through the API server, because a laptop has no route to Pods."""

import re
import sys
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from cli.plugin.kubectl import running
from cli.plugin.session import Failure, Session
from common.etcd.channels import GRPC
from common.etcd.client import Client
from common.etcd.endpoint import Endpoint
from common.etcd.errors import EtcdError
from common.kube.credentials import Credentials
from common.kube.errors import KubeError
from common.kube.target import list_external_pods, target_of


async def endpoints(session: Session) -> dict[str, Endpoint]:
    """By Pod. A healthy follower comes first if there is one, which leaves the leader to its work."""
    cluster, kube, record = session.cluster, session.kube, session.cluster.status.record
    own = [] if cluster.spec.external else await kube.list("Pod", cluster.namespace, cluster.selector)
    pods, credentials = (
        own + await list_external_pods(kube, cluster, record),
        await Credentials.read(kube, cluster, record),
    )
    found = {member.name: member.endpoint for member in target_of(cluster, record, pods, credentials.access).members}
    members = sorted(cluster.status.members, key=lambda member: (member.status != "Ready", member.role == "Leader"))
    if not (running := {member.name: endpoint for member in members if (endpoint := found.get(member.name))}):
        raise Failure(f"the cluster has no running member; see kubectl etcd status {session.named}")
    return running


@asynccontextmanager
async def forwarded(session: Session, member: str, endpoint: Endpoint) -> AsyncIterator[int]:
    """Yields a port on loopback that leads to the member's client port."""
    command = ["port-forward", *session.flag_words, "--address=127.0.0.1", f"pod/{member}", f":{endpoint.port}"]
    # A login's prompt goes to stderr, so at a terminal kubectl writes there itself.
    async with running(*command, stderr=None if sys.stdin.isatty() else PIPE) as process:
        assert process.stdout
        found = re.search(rb"127\.0\.0\.1:(\d+)", await process.stdout.readline())
        if not found:
            why = (await process.stderr.read()).decode(errors="replace").strip() if process.stderr else "see above"
            raise Failure(f"cannot reach {member}: {why}")
        yield int(found[1])


@asynccontextmanager
async def connected(session: Session) -> AsyncIterator[Client]:
    member, endpoint = next(iter((await endpoints(session)).items()))
    async with forwarded(session, member, endpoint) as port:
        local = Endpoint(f"127.0.0.1:{port}", endpoint.host, endpoint.access)
        client = Client(local, GRPC, streams=True, limit=-1)
        try:
            yield client
        finally:
            await client.channel.close()


@contextmanager
def otherwise(advice: str) -> Iterator[None]:
    """For a question to a member that the backups could answer too."""
    try:
        yield
    except (Failure, EtcdError, KubeError) as error:
        raise Failure(f"{error}. {advice}") from None
