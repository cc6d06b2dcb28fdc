"""Evidence of lost or corrupt data: the gate's status, the log of a crashed etcd, and the members' hashes."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from common.api.model import Json
from common.api.names import METRICS_PORT
from common.etcd.errors import EtcdError
from common.etcd.logs import DIVERGED, INCOMPATIBLE, WIPED, blames_a_full_disk, corruption_in, fatal_lines, message_of
from common.etcd.members import quorum
from common.etcd.target import Probe
from common.gate import GateStatus
from common.kube.errors import KubeError
from common.kube.pods import container_status, pod_address
from controllers.cluster.plan.member import Member, Pod
from controllers.runtime.context import Context

_HASH_TIMEOUT = 60


class Comparison(NamedTuple):
    """Nothing is known if a member has not told its hash."""

    agree: bool = False
    differ: bool = False
    outliers: tuple[str, ...] = ()
    """Who differs from a majority."""


async def ask_gate(ctx: Context, pod: Json) -> GateStatus | None:
    address = pod_address(pod, METRICS_PORT)
    gate = await ctx.ports.gates.ask(address) if address else None
    return gate if gate and gate.pod_uid == pod["metadata"]["uid"] else None


async def crash_log(ctx: Context, pod: Json) -> str:
    """The end of the log of an etcd that has exited. One that was removed exits without an error."""
    etcd = container_status(pod, "etcd")
    ended = etcd.get("state", {}).get("terminated")
    if not (ended or etcd.get("lastState", {}).get("terminated")):
        return ""
    try:
        query = {"container": "etcd", "previous": str(not ended).lower(), "tailLines": "3000"}
        query["limitBytes"] = str(2 * 2**20)  # a log that is cut has no fatal line, and so is no evidence
        return await ctx.read(f"Pod log {pod['metadata']['uid']}", lambda: ctx.kube.log(pod, **query))
    except KubeError:
        return ""


def with_crash_log(member: Member, pod: Pod, log: str) -> Member:
    """Here etcd's words become facts. Nothing else decides by them."""
    words = corruption_in(log)
    cause = cause_of_exit(log)
    if words == WIPED:  # a joining member says the same while it cannot reach its peers
        damage = "" if pod.permit else "its data directory was wiped"
    else:
        damage = "" if words in ("", DIVERGED) else f"its data is corrupt ({words})"
    return replace(
        member,
        pod=replace(pod, message=cause or pod.message),
        damage=damage,
        out_of_space=blames_a_full_disk(log),
        diverged=words == DIVERGED,
        expelled=was_expelled(log),
        version_refused=INCOMPATIBLE in cause,
    )


def was_expelled(log: str) -> bool:
    """etcd says this only when it has applied its own removal, or a peer has its ID among the removed ones."""
    return "the member has been permanently removed from the cluster" in log


def cause_of_exit(log: str) -> str:
    """Why etcd exited, in words that are short enough for status and the same at every crash."""
    unknown_flag = [line for line in log.splitlines() if line.startswith(("flag provided but", "invalid value"))]
    line = next(iter(unknown_flag or fatal_lines(log)), "")
    return message_of(line)[:200]


async def compare_hashes(voters: Sequence[Probe], size: int, frozen: bool) -> Comparison:
    """`size` is the number of all voters.

    A corruption alarm has `frozen` the data, so the revisions must be equal as well.
    """
    revision = 0 if frozen else min((voter.state.revision for voter in voters if voter.state), default=0)

    async def fingerprint(voter: Probe) -> tuple[int, int, int] | None:
        assert voter.client
        with suppress(EtcdError):  # here, since an error that is caught around gather() can hide a cancellation
            reply = await voter.client.hash_kv(revision, _HASH_TIMEOUT)
            return reply.hash, reply.compact_revision, reply.header.revision if frozen else 0
        return None

    found = await asyncio.gather(*map(fingerprint, voters))
    usual, count = Counter(found).most_common(1)[0]
    if None in found:
        return Comparison()
    outliers = [voter.name for voter, own in zip(voters, found, strict=True) if own != usual]
    if count < quorum(size):
        return Comparison(differ=bool(outliers))
    return Comparison(agree=not outliers, differ=bool(outliers), outliers=tuple(outliers))
