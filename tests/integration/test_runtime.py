"""Operator processes against a real API server, with the faults that a network and a node can bring."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import pytest

from backup.restore.scratch import free_ports
from common.api.cluster import Cluster
from common.api.names import API_VERSION
from tests.support.proxy import proxy_to
from tests.support.waiting import until

NEVER = 600  # a Lease this long can only change hands by being given back


@dataclass
class Operator:
    process: subprocess.Popen
    port: int
    log: Path

    async def get(self, path):
        try:
            async with aiohttp.request("GET", f"http://127.0.0.1:{self.port}{path}") as reply:
                return reply.status, await reply.text()
        except aiohttp.ClientError:
            return 0, ""

    async def ready(self):
        return (await self.get("/readyz"))[0] == 200

    async def trouble(self):
        status, text = await self.get("/healthz")
        return text if status == 500 else ""

    async def ended(self):
        return self.process.poll() is not None

    async def logs(self, text, times=1):
        async def logged():
            return self.log.read_text().count(text) >= times

        await until(logged)


@pytest.fixture
async def proxy(apiserver):
    async with proxy_to(apiserver) as proxy:
        yield proxy


@pytest.fixture
def start(apiserver, proxy, namespace, tmp_path):
    operators, kubeconfig = [], tmp_path / "kubeconfig"
    apiserver.write_kubeconfig(kubeconfig, proxy.url)

    def start(identity="a", **settings):
        (port,), log = free_ports(1), tmp_path / f"{len(operators)}.log"
        place = {"identity": identity, "namespaces": [namespace], "own_namespace": namespace, "port": port}
        command = [sys.executable, "-m", "tests.support.toy_operator"]
        command.append(json.dumps(place | {"watch_seconds": 2} | settings))
        environment = os.environ | {"KUBECONFIG": str(kubeconfig), "AWS_EC2_METADATA_DISABLED": "true"}
        with log.open("w") as file:
            process = subprocess.Popen(command, env=environment, stderr=file, cwd=Path(__file__).parents[2])
        operators.append(Operator(process, port, log))
        return operators[-1]

    yield start
    for operator in operators:
        operator.process.kill()
        operator.process.wait()
        print(operator.log.read_text())


@pytest.fixture
def world(kube, namespace):
    class World:
        async def changes(self):
            return sorted(found["data"]["change"] for found in await kube.list("ConfigMap", namespace))

        async def edit(self, cluster, fault=""):
            change = {"metadata": {"annotations": {"etcd.aenix.io/fault": fault}}}
            return Cluster(await kube.patch(cluster.raw, change | {"spec": {"replicas": cluster.generation + 3}}))

        async def reaches(self, cluster, reason="Done"):
            async def reached():
                found = Cluster(await kube.get("EtcdCluster", namespace, cluster.name)).condition("Synchronized")
                return found if (found.reason, found.observed_generation) == (reason, cluster.generation) else None

            return await until(reached)

        async def holders(self):
            return [lease["spec"]["holderIdentity"] for lease in await kube.list("Lease", namespace)]

    return World()


async def watched(proxy):
    async def watching():
        return proxy.watching

    await until(watching)


async def test_a_frozen_leader_is_replaced_and_wakes_to_change_nothing(start, create_cluster, world):
    first = start("a", lease_seconds=3)
    cluster = await create_cluster()
    await world.reaches(cluster)
    cluster = await world.edit(cluster, "freeze a")
    await world.reaches(cluster, "Freeze")
    start("b")
    await world.reaches(cluster)

    first.process.send_signal(signal.SIGCONT)
    await first.logs("Not leading")
    await until(first.ready)
    assert await world.changes() == ["main 1 a", "main 2 b"]


async def test_a_shutdown_hands_both_leases_to_the_standby(start, create_cluster, world):
    first = start("a", lease_seconds=NEVER)
    cluster = await create_cluster()
    await world.reaches(cluster)
    cluster = await world.edit(cluster, "linger a")
    await world.reaches(cluster, "Linger")
    await until(start("b").ready)
    assert await world.holders() == ["a", "a/toy"]

    first.process.terminate()
    await world.reaches(cluster)
    await until(first.ended)
    assert first.process.returncode == 0
    assert await world.changes() == ["main 1 a", "main 2 b"]


async def test_a_restarted_container_takes_its_own_leases_back_at_once(start, create_cluster, world):
    first = start("a", lease_seconds=NEVER)
    cluster = await create_cluster()
    await world.reaches(cluster)
    cluster = await world.edit(cluster, "linger")
    await world.reaches(cluster, "Linger")
    first.process.kill()

    cluster = await world.edit(cluster)
    start("a", lease_seconds=NEVER)
    await world.reaches(cluster)
    assert await world.changes() == ["main 1 a", "main 3 a"]


async def test_a_silent_watch_is_replaced_and_one_that_stays_silent_fails_liveness(start, proxy, create_cluster, world):
    operator = start()
    await watched(proxy)
    proxy.silence_watches()
    await world.reaches(await create_cluster("one"))
    assert not await operator.trouble()

    proxy.deaf = True
    proxy.silence_watches()
    two = await create_cluster("two")
    assert "has not delivered a change" in await until(operator.trouble)

    proxy.deaf = False
    await world.reaches(two)
    assert not await operator.trouble()


@pytest.mark.parametrize("status", [429, 403, 500])
async def test_work_resumes_after_lasting_refusals(start, proxy, create_cluster, world, status):
    operator = start(lease_seconds=3)
    await watched(proxy)
    proxy.refusal = status

    async def out_of_retries():
        return sum("watch=true" in path for path in proxy.refused) >= 9 or await operator.ended()

    await until(out_of_retries)
    await operator.logs("refused by the proxy")
    assert not await operator.ready()
    cluster = await create_cluster()
    proxy.refusal = None

    async def settled():
        return await world.changes() or await operator.ended()

    await until(settled)
    if await operator.ended():  # as the kubelet would
        assert operator.process.returncode
        start()
    await world.reaches(cluster)
    assert await world.changes() == ["main 1 a"]


async def test_a_start_without_the_crd_waits_for_it(start, proxy, create_cluster, world):
    proxy.refusal = 404
    operator = start()
    await operator.logs("Is the CRD installed?")
    assert not await operator.ready()
    proxy.refusal = None
    await world.reaches(await create_cluster())
    await until(operator.ready)


async def test_a_stuck_pass_holds_up_no_other_cluster_and_fails_liveness(start, create_cluster, world):
    operator = start(deadline=2)
    cluster = await create_cluster("stuck")
    await world.reaches(cluster)
    await world.reaches(await world.edit(cluster, "stick"), "Stick")
    await world.reaches(await create_cluster("other"))
    assert "/stuck does not end" in await until(operator.trouble)


async def test_a_failing_pass_backs_off_and_reports_once(start, proxy, kube, namespace, create_cluster, world):
    operator = start()
    cluster = await create_cluster()
    await world.reaches(cluster)
    cluster = await world.edit(cluster, "fail")
    condition = await world.reaches(cluster, "Fail")
    proxy.requests.clear()

    await operator.logs("The pass failed: as asked", times=5)
    assert await world.reaches(cluster, "Fail") == condition
    assert not [path for method, path in proxy.requests if path.endswith("/status")]
    assert [event["reason"] for event in await kube.list("Event", namespace)].count("Fail") == 1
    assert 'etcd_cluster="main"' in (await operator.get("/metrics"))[1]

    async def health():
        return Cluster(await kube.get("EtcdCluster", namespace, "main")).condition("ToyReconciled")

    async def failing():
        return (found := await health()).status == "False" and found

    async def gone():
        return not (await health()).reason

    assert "as asked" in (await until(failing)).message
    await world.reaches(cluster := await world.edit(cluster, ""))
    await until(gone)

    await kube.delete(cluster.raw)

    async def forgotten():
        return 'etcd_cluster="main"' not in (await operator.get("/metrics"))[1]

    await until(forgotten)


async def test_a_spec_that_is_nested_thousands_of_levels_deep_stops_nobody(
    start, apiserver, namespace, create_cluster, world
):
    head = {"apiVersion": API_VERSION, "kind": "EtcdCluster", "metadata": {"name": "deep"}}
    nested = '{"a":' + "[" * 9000 + "]" * 9000 + "}"
    body = json.dumps(head | {"spec": {"podTemplate": {"spec": "HERE"}}}).replace('"HERE"', nested)
    apiserver.kubectl("create", f"--raw=/apis/{API_VERSION}/namespaces/{namespace}/etcdclusters", "-f-", input=body)
    try:
        start()
        await world.reaches(await create_cluster("other"))
    finally:
        apiserver.kubectl("delete", f"--raw=/apis/{API_VERSION}/namespaces/{namespace}/etcdclusters/deep")


async def test_an_idle_operator_writes_only_its_leader_lease(start, proxy, create_cluster, world):
    start()
    await world.reaches(await create_cluster())

    async def released():
        return await world.holders() == ["a", ""]

    await until(released)
    proxy.requests.clear()

    async def watched_again():
        return sum(path.endswith("/etcdclusters") for _, path in proxy.requests) >= 5

    await until(watched_again)
    writes = {path.rpartition("/")[2] for method, path in proxy.requests if method != "GET"}
    assert writes == {"etcd-operator-toy"}
