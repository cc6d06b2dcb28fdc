"""The three witnesses to lost or corrupt data: the gate, etcd's last words, and the members' hashes."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import aiohttp
from aetcd.rpc import rpc_pb2

from common.damage import in_plain_words, last_words
from common.etcd import EtcdError
from common.gate import Finding
from common.kube import KubeError
from common.members import Probe, container_status, pod_address, quorum
from common.model import Json
from common.names import METRICS_PORT
from controllers.runtime.context import Context

_HASH_TIMEOUT = 60


async def ask_gate(pod: Json) -> Finding | None:
    with suppress(aiohttp.ClientError, TimeoutError, ValueError):
        url = f"http://{pod_address(pod, METRICS_PORT)}/gate"
        async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(3), allow_redirects=False) as reply:
            finding = Finding.decode((await reply.content.read(4096)).decode())
            return finding if finding.pod_uid == pod["metadata"]["uid"] else None
    return None


async def crash_log(context: Context, pod: Json) -> str:
    """The end of the log of an etcd that has exited with an error."""
    etcd = container_status(pod, "etcd")
    ended = etcd.get("state", {}).get("terminated")
    if not (ended or etcd.get("lastState", {}).get("terminated", {})).get("exitCode"):
        return ""
    try:
        query = {"container": "etcd", "previous": str(not ended).lower(), "tailLines": "3000"}
        query["limitBytes"] = str(2 * 2**20)  # a log that is cut has no last words, and so proves nothing
        return await context.read(f"Pod log {pod['metadata']['uid']}", lambda: context.kube.log(pod, **query))
    except KubeError:
        return ""


def cause_of_exit(log: str) -> str:
    """Short enough for status, and the same at every crash."""
    unknown_flag = [line for line in log.splitlines() if line.startswith(("flag provided but", "invalid value"))]
    line = next(iter(unknown_flag or last_words(log)), "")
    return in_plain_words(line)[:200]


async def compare_hashes(voters: Sequence[Probe], size: int, frozen: bool) -> tuple[bool, list[str]]:
    """Whether all of these agree, and who differs from a majority of `size`.

    A corruption alarm has `frozen` the data, so the revisions must be equal as well.
    """
    revision = 0 if frozen else min((voter.state.revision for voter in voters if voter.state), default=0)

    async def fingerprint(voter: Probe) -> tuple[int, int, int] | None:
        assert voter.client
        request = rpc_pb2.HashKVRequest(revision=revision)
        with suppress(EtcdError):  # here, since an error that is caught around gather() can hide a cancellation
            reply = await voter.client.call("Maintenance", "HashKV", request, _HASH_TIMEOUT)
            return reply.hash, reply.compact_revision, reply.header.revision if frozen else 0
        return None

    found = await asyncio.gather(*map(fingerprint, voters))
    usual, count = Counter(found).most_common(1)[0]
    if None in found or count < quorum(size):
        return False, []
    odd = [voter.name for voter, own in zip(voters, found, strict=True) if own != usual]
    return not odd, odd
