import pytest

from common.etcd.channels import GRPC
from common.etcd.client import Client
from tests.support.etcd import etcd_cluster


@pytest.mark.parametrize("version", ["3.5", "3.6", "3.7"])
async def test_an_idle_entry_moves_the_log_and_not_the_revision(tmp_path, version):
    with etcd_cluster(tmp_path, version) as (member,):
        member.put(b"key")
        client = Client(member.endpoint, GRPC)
        before = await client.state()
        for _ in range(10):  # more than etcd adds by itself after its start
            await client.add_idle_entry()
        after = await client.state()
        assert after.raft_index >= before.raft_index + 9  # a reply may come before its entry is counted
        assert after.revision == before.revision
