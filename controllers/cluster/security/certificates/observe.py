"""Reads the Secrets that are issued for a cluster, and asks the members which certificates they serve."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from cryptography.hazmat.primitives.serialization import Encoding

from common.api.cluster import is_made_for
from common.api.model import Json
from common.api.names import CLIENT_PORT, GROUP, PEER_PORT
from common.digest import digest
from common.errors import SpecError
from common.kube.client import data_of
from common.kube.credentials import Credentials, KeyPair
from common.kube.pods import container_status, etcd_flags, is_ready, pod_address
from controllers.cluster.security.certificates import pem
from controllers.cluster.security.certificates.authority import CROSS_SIGNED, LARGEST_BUNDLE
from controllers.cluster.security.certificates.faults import TRUSTS
from controllers.cluster.security.certificates.memo import memo
from controllers.cluster.security.certificates.plan import Members, Published
from controllers.cluster.security.certificates.rules import UNREADABLE
from controllers.runtime.context import Context

CHANGED = f"{GROUP}/changed"
"""On a Secret: when the last step of a rotation was written to it."""
_LARGEST = {"tls.crt": 3 * LARGEST_BUNDLE} | dict.fromkeys(
    ("tls.key", "ca.crt", CROSS_SIGNED, "endpoints"), LARGEST_BUNDLE
)


@dataclass
class _Asked:
    """etcd logs each such handshake as a rejected connection, so one that was as expected is not repeated."""

    settled: set[str] = field(default_factory=set)


async def find(ctx: Context, kind: str, name: str) -> Json | None:
    """A tenant can fill each Secret with a MiB, so only what fits the purpose is kept."""

    async def fetch() -> Json | None:
        found = await ctx.kube.get(kind, ctx.cluster.namespace, name)
        if found and "data" in found:
            data = found["data"].items()
            found["data"] = {key: value for key, value in data if len(value) * 3 // 4 <= _LARGEST.get(key, 0)}
        return found

    return await ctx.read(f"{kind} {name}", fetch)


def is_ours(ctx: Context, found: Json) -> bool:
    return is_made_for(found["metadata"], ctx.cluster.owner_reference)


def read_published(secret: Json) -> Published:
    data = data_of(secret)
    pair = KeyPair("", data.get("tls.crt", b""), data.get("tls.key", b""))
    certificate = pem.certificates("", pair.certificate)[0] if _is_usable(pair) else None
    changed = None
    with suppress(ValueError):
        changed = datetime.strptime(secret["metadata"].get("annotations", {}).get(CHANGED, ""), "%Y-%m-%dT%H:%M:%S%z")
    endpoints = data.get("endpoints", b"").decode(errors="replace")
    return Published(certificate, tuple(pem.readable(data.get("ca.crt", b""))), endpoints, changed)


@memo
def _is_usable(pair: KeyPair) -> bool:
    try:
        first = pem.certificates("", pair.certificate)[0]
        pem.private_key("peer", pair, first)
        _ = first.subject, first.issuer, first.extensions  # each raises if it is malformed
    except (SpecError, *UNREADABLE):
        return False
    return True


async def running_pods(ctx: Context) -> list[Json]:
    """Any other Pod will load what the Secrets hold when it starts."""
    staying = (pod for pod in await ctx.children("Pod") if "deletionTimestamp" not in pod["metadata"])
    return [pod for pod in staying if "running" in container_status(pod, "etcd").get("state", {})]


async def observe_members(ctx: Context, credentials: Credentials | None) -> Members:
    pods = {pod["metadata"]["name"]: pod for pod in await running_pods(ctx)}
    trusts = {name: _loaded_cas(pod) for name, pod in pods.items()}
    ready = {name: pod for name, pod in sorted(pods.items()) if is_ready(pod)}
    asked = ctx.state(_Asked)
    settled: set[str] = set()
    checks = (_serves_another(ctx, pod, credentials or Credentials(), asked.settled, settled) for pod in ready.values())
    are_late = await asyncio.gather(*checks)
    asked.settled = settled
    return Members(
        trusts={name: ids for name, ids in sorted(trusts.items()) if ids},
        with_earlier_certificates=tuple(name for name, is_late in zip(ready, are_late, strict=True) if is_late),
        unready=tuple(sorted(pods.keys() - ready.keys())),
    )


def _loaded_cas(pod: Json) -> frozenset[str]:
    return frozenset(pod["metadata"].get("annotations", {}).get(TRUSTS, "").split())


async def _serves_another(
    ctx: Context, pod: Json, credentials: Credentials, known: set[str], settled: set[str]
) -> bool:
    """A network policy may keep the operator from the peer port. The kubelet updates both certificates together."""
    flags = etcd_flags(pod["spec"])
    ports = {
        CLIENT_PORT: credentials.server if "cert-file" in flags else None,
        PEER_PORT: credentials.peer if "peer-cert-file" in flags and "https:" in flags["listen-peer-urls"] else None,
    }
    for port, pair in ports.items():
        address = pod_address(pod, port)
        expected = pem.readable(pair.certificate)[:1] if pair else []
        if not (pair and address and expected):
            continue
        question = digest([pod["metadata"]["uid"], port, pair.certificate])
        if question not in known:
            served = await ctx.ports.etcd.served_certificate(address)
            if served != expected[0].public_bytes(Encoding.DER) and (served or port == CLIENT_PORT):
                return True
        settled.add(question)
    return False
