import os

import pytest
from hypothesis import HealthCheck, settings

from common.api.cluster import Cluster
from common.api.names import API_VERSION
from common.kube.http import connect
from tests.support.apiserver import api_server

# Otherwise typer adds this variable and removes it again, which breaks any other thread that lists the environment.
os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"

# Either would make these timed tests.
settings.register_profile("untimed", deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("untimed")


@pytest.fixture(scope="session")
def apiserver(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("apiserver")) as server:
        yield server


@pytest.fixture
async def kube(apiserver):
    kube = await connect(kubeconfig=apiserver.kubeconfig)
    yield kube
    await kube.close()


@pytest.fixture
async def namespace(kube):
    body = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"generateName": "test-", "namespace": ""}}
    return (await kube.create(body))["metadata"]["name"]


@pytest.fixture
def create_cluster(kube, namespace):
    async def create(name="main", **spec):
        metadata = {"name": name, "namespace": namespace}
        body = {"apiVersion": API_VERSION, "kind": "EtcdCluster", "metadata": metadata, "spec": spec}
        return Cluster(await kube.create(body))

    return create
