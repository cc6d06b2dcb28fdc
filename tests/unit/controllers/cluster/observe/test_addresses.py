"""Why a member that someone else runs does not answer."""

from unittest.mock import Mock

import pytest

from common.api.cluster import Cluster
from common.etcd.endpoint import Endpoint
from common.etcd.errors import EtcdError
from common.etcd.target import Probe
from controllers.cluster.observe.external import external_members


@pytest.mark.parametrize(
    ("advertised", "words"),
    [
        ("192.168.7.2", "address 10.0.0.2:2379, and etcd advertises 192.168.7.2;"),
        ("[fd00::2]", "etcd advertises fd00::2;"),
        ("10.0.0.2", "does not answer on port 2379"),
        ("etcd.example.com", "does not answer on port 2379"),
    ],
)
def test_both_addresses_of_a_node_are_named(advertised, words):
    etcd = {"name": "etcd", "command": ["etcd", f"--advertise-client-urls=https://{advertised}:2379"]}
    spec = {"hostNetwork": True, "containers": [etcd]}
    pod = {"metadata": {"name": "etcd-a"}, "spec": spec, "status": {"podIP": "10.0.0.2"}}
    probe = Probe("etcd-a", Mock(endpoint=Endpoint("10.0.0.2:2379")), error=EtcdError("refused"))
    (member,) = external_members(Cluster({}), [pod], {"etcd-a": probe}, None)
    assert words in member.problem.message
