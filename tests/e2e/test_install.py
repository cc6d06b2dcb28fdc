"""Installing, upgrading and removing the operator. The sandbox's own operator ignores the clusters labelled here."""

import json
import os
import subprocess
import sys
import tomllib

import pytest
import yaml

from sandbox.cache import CHECKOUT
from sandbox.manifests import CHART
from sandbox.shell import call
from tests.support.node import OPERATOR, EtcdCluster, get, kubectl, wait
from tests.support.wheelhouse import wheelhouse


@pytest.fixture
def image():
    return get("Pod", OPERATOR)[0]["spec"]["containers"][0]["image"]


def create(cluster, labels, **spec):
    body = yaml.safe_load((CHECKOUT / "deploy/examples/minimal.yaml").read_text())
    body["metadata"] = {"name": cluster.name, "labels": {"operator": "own"} | labels}
    cluster.kubectl("create", "-f-", input=body | {"spec": spec})
    return cluster


@pytest.mark.long
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_what_pip_installs_brings_up_backs_up_and_restores_a_cluster(source, cluster, image, tmp_path):
    pip, offline = [sys.executable, "-m", "pip"], ["--no-index", f"--find-links={wheelhouse()}", "--no-cache-dir"]
    package = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        call(*pip, "wheel", *offline, "--no-deps", f"--wheel-dir={tmp_path}", CHECKOUT)
        (package,) = tmp_path.glob("*.whl")
    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    call(*pip, f"--python={tmp_path}/venv", "install", *offline, "--no-compile", package, cwd=tmp_path)

    program = tmp_path / "venv/bin/etcd-operator"
    elsewhere = {"cwd": tmp_path, "env": {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}}
    assert "etcdclusters" in kubectl("replace", "--dry-run=server", "-f-", input=call(program, "crd", **elsewhere))
    assert "restore" in call(program.with_name("kubectl-etcd"), "--help", **elsewhere)
    version = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
    for name in ("etcd-operator", "kubectl-etcd"):
        assert call(program.with_name(name), "--version", **elsewhere) == f"{name} {version}\n"
    flags = [f"--{flag}={cluster.namespace}" for flag in ("namespace", "leader-namespace")]
    with subprocess.Popen([program, "run", *flags, f"--agent-image={image}", "--port=0"], **elsewhere) as operator:
        try:
            create(cluster, {}, replicas=1, backup={"s3": cluster.s3()}).settled().put("kept")
            assert cluster.finished("backup", "now")["lastName"]
            cluster.delete("kept")
            assert cluster.finished("restore", "latest")["phase"] == "Succeeded"
            assert cluster.settled().keys() == {"kept"}
        finally:
            operator.kill()


@pytest.mark.long
def test_a_scoped_release_is_upgraded_and_uninstalled_and_its_members_never_notice(new_namespace, image):
    home, tenant = new_namespace(), new_namespace()
    repository, tag = image.split(":")
    call("ctr", "--namespace=k8s.io", "images", "tag", "--force", image, f"{repository}:{home}")

    def install(tag):
        values = {"mode": "single", "namespaces": [tenant], "selector": "tier=gold"}
        values["image"] = {"repository": repository, "tag": tag}
        values["env"] = [{"name": "AWS_EC2_METADATA_DISABLED", "value": "true"}]
        call("helm", "upgrade", "--install", "own", CHART, "-n", home, "--values=-", input=json.dumps(values))
        wait(lambda: [pod["spec"]["containers"][0]["image"] for pod in get("Pod", home)] == [f"{repository}:{tag}"])

    def runs():
        return {name: (pod["metadata"]["uid"], pod["status"]["containerStatuses"]) for name, pod in main.pods().items()}

    outside = [create(EtcdCluster(tenant, "silver"), {"tier": "silver"}), create(EtcdCluster(home), {"tier": "gold"})]
    try:
        install(home)
        main = create(EtcdCluster(tenant), {"tier": "gold"}).settled()
        main.put("kept")
        before = runs()
        install(tag)
        assert main.patch(labels={"seen-by": "the-new-one"}).settled().status["updatedReplicas"] == 3
        assert runs() == before
        assert [cluster.status for cluster in outside] == [{"observedGeneration": -1}] * 2
    finally:
        call("helm", "uninstall", "own", "-n", home, "--ignore-not-found")
        call("ctr", "--namespace=k8s.io", "images", "remove", f"{repository}:{home}")
    wait(lambda: not get("Pod", home))
    assert runs() == before

    def back():
        pods = main.pods().values()
        new = [pod for pod in pods if pod["metadata"]["uid"] != before[pod["metadata"]["name"]][0]]
        return sum(pod["status"].get("containerStatuses", [{}])[0].get("ready", False) for pod in new) == 3

    # The image that these Pods began with is gone, and their successors do not need it.
    main.kubectl("delete", "pod", *before, "--wait=false")
    wait(back)
    assert main.keys() == {"kept"}

    main.kubectl("delete", "etcdcluster", "main")
    wait(lambda: not main.pods() and not main.get("StatefulSet"))
    assert len(main.pvcs()) == 3
    kubectl("delete", "namespace", tenant)  # it still has the other EtcdCluster
    assert kubectl("get", "crd", "etcdclusters.etcd.aenix.io")
