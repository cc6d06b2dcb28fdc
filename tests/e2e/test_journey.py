"""One cluster through every kind of change, while a kube-apiserver keeps its objects in it."""

import pytest

from tests.support.apiserver import api_server_on
from tests.support.node import wait


@pytest.mark.long
def test_no_write_is_lost_through_sizes_versions_classes_and_a_lost_volume(cluster, tmp_path):
    cluster.apply(replicas=1, version="v3.5.37").settled()
    changes = [
        {"replicas": 3},
        {"replicas": 5},
        {"replicas": 3},
        {"version": "v3.6.18"},
        {"version": "v3.7.5"},
        {"version": "v3.6.18"},
        {"storage": {"storageClass": "fast"}},
    ]
    with api_server_on(cluster, tmp_path) as tenant, cluster.writing() as acknowledged:
        for number, change in enumerate(changes):
            before = len(acknowledged)
            status = cluster.patch(**change).settled().status
            assert status["readyReplicas"] == status["clusterSize"] == change.get("replicas", 3)
            assert status["version"] == change.get("version", status["version"])
            assert len(acknowledged) > before
            tenant.kubectl("create", "configmap", f"after-{number}")
        assert {pvc["spec"]["storageClassName"] for pvc in cluster.pvcs().values()} == {"fast"}

        leader, ids = cluster.leader(), cluster.member_ids()
        cluster.lose_volumes(leader)
        wait(lambda: cluster.member_ids().get(leader) not in (None, ids[leader]))
        cluster.settled()
        assert len(tenant.kubectl("get", "configmaps", "-oname").stdout.split()) == len(changes)
