"""Reaches the members through the API server, because a laptop has no route to Pods."""

import asyncio
import re
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from cli.plugin.session import Failure, Session
from common.etcd.channels import GRPC
from common.etcd.client import Client
from common.etcd.endpoint import Endpoint
from common.kube.credentials import Credentials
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
    try:
        process = await asyncio.create_subprocess_exec("kubectl", *command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE)
    except FileNotFoundError:
        raise Failure("kubectl is not on the PATH, and is needed to reach the members") from None
    assert process.stdout and process.stderr
    try:
        if not (found := re.search(rb"127\.0\.0\.1:(\d+)", await process.stdout.readline())):
            raise Failure(f"cannot reach {member}: {(await process.stderr.read()).decode(errors='replace').strip()}")
        yield int(found[1])
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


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
