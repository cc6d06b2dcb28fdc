"""A rescue's calls against each supported etcd."""

import os

import grpc
import pytest

from common.etcd.channels import GRPC
from common.etcd.client import Client
from common.kube.lease import LeaseLost
from defrag import calls
from tests.support.etcd import etcd_cluster

QUOTA = 4 * 1024**2


def fill(member):
    with pytest.raises(grpc.RpcError, match="database space exceeded"):
        for _ in range(1000):
            member.put(b"key", os.urandom(50_000))


def lost():
    raise LeaseLost


@pytest.mark.parametrize("version", ["3.5", "3.6", "3.7"])
async def test_every_member_is_compacted_and_defragmented_and_the_alarm_cleared(tmp_path, version):
    with etcd_cluster(tmp_path, version, 3, [f"--quota-backend-bytes={QUOTA}"]) as members:
        fill(members[0])
        clients = [Client(member.endpoint, GRPC) for member in members]
        revision = members[0].revision()
        for client in clients:
            assert await client.peers(), "a member under NOSPACE counts as healthy"
        states = [await client.state() for client in clients]
        assert all(state.alarms for state in states)

        leader = next(client for client, state in zip(clients, states, strict=True) if state.id == state.leader_id)
        followers = [client for client in clients if client is not leader]
        for client, transferee in [(followers[0], None), (followers[1], None), (leader, followers[0])]:
            assert await calls.defragment(client, revision, transferee, lambda: None) > 0
            assert (await client.state()).db_size < QUOTA / 10
        assert (await leader.state()).leader_id == (await followers[0].state()).id

        await calls.disarm(leader)
        assert members[0].put(b"key") == revision + 1


async def test_a_caller_that_lost_its_lease_changes_nothing(tmp_path):
    with etcd_cluster(tmp_path) as (member,):
        first, last = member.put(b"key", b"old"), member.put(b"key", b"new")
        with pytest.raises(LeaseLost):
            await calls.defragment(Client(member.endpoint, GRPC), last, None, lost)
        assert member.contents(first)[0].value == b"old"


@pytest.mark.parametrize("version", ["3.5", "3.6", "3.7"])
async def test_after_a_compaction_the_size_in_use_is_that_of_the_live_data(tmp_path, version):
    with etcd_cluster(tmp_path, version, flags=[f"--quota-backend-bytes={QUOTA}"]) as (member,):
        fill(member)
        client = Client(member.endpoint, GRPC)
        await calls.compact(client, member.revision())
        assert (await client.state()).db_size_in_use < QUOTA / 10
