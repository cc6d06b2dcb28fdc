from unittest.mock import AsyncMock, Mock

import pytest

from common.api.record import MemberIdentity
from common.kube.errors import kube_error
from common.system import CLOCK
from controllers.cluster.observe.nodes import node_pin, with_nodes
from controllers.cluster.plan.member import Member, Node, Pod


def affinity(*terms):
    return {"nodeAffinity": {"required": {"nodeSelectorTerms": list(terms)}}}


def term(key, *values, kind="matchExpressions"):
    return {kind: [{"key": key, "operator": "In", "values": list(values)}]}


@pytest.mark.parametrize(
    ("volume", "pin"),
    [
        (affinity(term("kubernetes.io/hostname", "a")), ("kubernetes.io/hostname", "a")),
        (affinity(term("topology.topolvm.io/node", "a")), ("topology.topolvm.io/node", "a")),
        (affinity(term("metadata.name", "a", kind="matchFields")), ("metadata.name", "a")),
        (affinity(term("topology.kubernetes.io/zone", "a")), None),
        (affinity(term("kubernetes.io/hostname", "a", "b")), None),
        (affinity(term("kubernetes.io/hostname", "a"), term("kubernetes.io/hostname", "b")), None),
        ({}, None),
    ],
)
def test_only_a_volume_that_one_node_alone_can_mount_is_pinned(volume, pin):
    assert node_pin(volume) == pin


@pytest.mark.parametrize(
    ("answer", "node"),
    [
        ([None], Node("n", ready=False, retired="has been deleted")),
        (kube_error(403, "forbidden"), Node("n", known=False)),
        (kube_error(0, "no answer"), Node("n", known=False)),
    ],
)
async def test_a_node_that_cannot_be_read_is_not_taken_for_deleted(answer, node):
    ctx = Mock(clock=CLOCK, shared_state=lambda kind: kind(), kube=Mock(get=AsyncMock(side_effect=answer)))
    inventory = Mock(pod=lambda _: {"spec": {"nodeName": "n"}}, pvc=lambda _: None)
    member = Member(0, MemberIdentity(name="main-0"), Pod("running", "", CLOCK.now()))
    assert (await with_nodes(ctx, inventory, member)).node == node
