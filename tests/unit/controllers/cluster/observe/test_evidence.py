"""What the members' hashes show."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest
from aetcd.rpc import rpc_pb2

from common.etcd.errors import EtcdError
from common.etcd.target import Probe
from controllers.cluster.observe.evidence import Comparison, compare_hashes


def voters(*hashes):
    replies = [rpc_pb2.HashKVResponse(hash=hash) if hash else EtcdError("timeout") for hash in hashes]
    return [Probe(f"main-{n}", Mock(hash_kv=AsyncMock(side_effect=[reply]))) for n, reply in enumerate(replies)]


@pytest.mark.parametrize(
    ("hashes", "size", "expected"),
    [
        ((7, 7, 7), 3, Comparison(agree=True)),
        ((7, 8, 7), 3, Comparison(differ=True, outliers=("main-1",))),
        ((7, 8, 9), 3, Comparison(differ=True)),
        ((7, 8, 7), 5, Comparison(differ=True)),
        ((7, None, 7), 3, Comparison()),
    ],
)
async def test_only_a_majority_blames_a_member_and_only_when_all_have_answered(hashes, size, expected):
    assert await compare_hashes(voters(*hashes), size, frozen=True) == expected


async def test_a_pass_that_is_stopped_just_as_a_call_fails_goes_no_further():
    async def times_out(*_):
        comparing.cancel()
        raise EtcdError("timeout")

    comparing = asyncio.create_task(compare_hashes([Probe("main-0", Mock(hash_kv=times_out))], 1, frozen=True))
    await asyncio.wait([comparing])
    assert comparing.cancelled()
