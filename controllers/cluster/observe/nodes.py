"""The node of each member's Pod, and the node that its volume is tied to."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from common.api.model import Json
from common.kube.client import Kube
from common.kube.errors import KubeError
from controllers.cluster.observe.inventory import Inventory
from controllers.cluster.plan.member import Member, Node
from controllers.runtime.context import Context

_NAMES_A_NODE = re.compile(r"(hostname|node|nodename|nodeid)$")
"""The labels by which provisioners of local volumes select one node. A zone's label selects many."""
_FRESH_IN_DOUBT = 3
_FRESH = 300


class _Reading(NamedTuple):
    time: float
    node: Node | None


class _Readings(dict[str, _Reading]):
    """By the name of a node, or the UID of a PVC."""


async def with_nodes(ctx: Context, inventory: Inventory, member: Member) -> Member:
    if not (member.pod and (pod := inventory.pod(member.ordinal))):
        return member
    if name := pod["spec"].get("nodeName"):
        node = await _cached(ctx, name, partial(_by_name, ctx.kube, name), in_doubt=not member.in_service)
        member = replace(member, node=node or Node(name, known=False))
    pvc = inventory.pvc(member.ordinal)
    if pvc and pvc.get("status", {}).get("phase") == "Bound" and (member.node_is_down or not member.node):
        member = replace(member, volume_node=await _cached(ctx, pvc["metadata"]["uid"], partial(_of_volume, ctx, pvc)))
    return member


async def _cached(
    ctx: Context, key: str, read: Callable[[], Awaitable[Node | None]], in_doubt: bool = True
) -> Node | None:
    """Clusters share their nodes, and so this cache. A read that fails or is forbidden is no evidence."""
    cache = ctx.shared_state(_Readings)
    if last := cache.get(key):
        lifetime = _FRESH if last.node and last.node.ready and not in_doubt else _FRESH_IN_DOUBT
        if ctx.clock.monotonic() < last.time + lifetime:
            return last.node
    node = None
    with suppress(KubeError):
        node = await read()
    now = ctx.clock.monotonic()
    for old in [old for old, reading in cache.items() if now > reading.time + _FRESH]:
        del cache[old]
    cache[key] = _Reading(now, node)
    return node


async def _by_name(kube: Kube, name: str) -> Node:
    return read_node(name, await kube.get("Node", "", name))


async def _of_volume(ctx: Context, pvc: Json) -> Node | None:
    volume = await ctx.kube.get("PersistentVolume", "", pvc["spec"]["volumeName"])
    if not (volume and (pin := node_pin(volume["spec"]))):
        return None
    key, value = pin
    if key == "metadata.name":
        return await _by_name(ctx.kube, value)
    nodes = await ctx.kube.list("Node", labels={key: value})
    return read_node(value, next(iter(nodes), None)) if len(nodes) < 2 else None


def node_pin(volume: Json) -> tuple[str, str] | None:
    """The label or field, and its value, that ties a PersistentVolume with this spec to a single node."""
    terms = volume.get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", [])
    for rule in terms[0].get("matchFields", []) + terms[0].get("matchExpressions", []) if len(terms) == 1 else []:
        names_a_node = rule["key"] == "metadata.name" or _NAMES_A_NODE.search(rule["key"])
        if names_a_node and rule["operator"] == "In" and len(rule["values"]) == 1:
            return rule["key"], rule["values"][0]
    return None


def read_node(name: str, node: Json | None) -> Node:
    if not node:
        return Node(name, ready=False, retired="has been deleted")
    conditions = {condition["type"]: condition["status"] for condition in node["status"].get("conditions", [])}
    out_of_service = any(
        taint["key"] == "node.kubernetes.io/out-of-service" for taint in node["spec"].get("taints", [])
    )
    return Node(
        name=node["metadata"]["name"],
        zone=node["metadata"].get("labels", {}).get("topology.kubernetes.io/zone", ""),
        ready=conditions.get("Ready") == "True",
        cordoned=node["spec"].get("unschedulable", False),
        retired="is out of service" if out_of_service else "",
    )
