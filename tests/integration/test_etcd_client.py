import pytest

from common.etcd.channels import GRPC
from common.etcd.client import Client
from common.etcd.metrics import Reading
from controllers.runtime.member_metrics import HttpMemberMetrics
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


@pytest.mark.long
@pytest.mark.parametrize("version", ["3.5", "3.6", "3.7"])
async def test_the_metrics_name_the_member_and_count_its_leaders(tmp_path, version):
    with etcd_cluster(tmp_path, version) as (member,):
        reading = Reading.parse(await HttpMemberMetrics().scrape(member.address))
        assert reading.member_id == f"{(await Client(member.endpoint, GRPC).state()).id:x}"
        assert reading.leader_changes == 1 and reading.started > 10**9
    assert not Reading.parse(await HttpMemberMetrics().scrape(member.address))
