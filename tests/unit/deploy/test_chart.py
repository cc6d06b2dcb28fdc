"""The chart, rendered by Helm itself."""

import json
import re
from typing import Any

import pytest
import yaml

from sandbox import images, manifests, tools
from sandbox.cache import CHECKOUT
from sandbox.shell import SandboxError, call

Object = dict[str, Any]


def render(**values: object) -> list[Object]:
    command = [tools.programs() / "helm", "template", "etcd-operator", manifests.CHART, "--namespace=ops", "--values=-"]
    return [item for item in yaml.safe_load_all(call(*command, input=json.dumps(values))) if item]


def named(objects: list[Object], kind: str) -> dict[str, Object]:
    return {item["metadata"]["name"]: item for item in objects if item["kind"] == kind}


def container(deployment: Object) -> Any:
    return deployment["spec"]["template"]["spec"]["containers"][0]


def rights(objects: list[Object], account: str) -> set[tuple[str | None, str, str]]:
    """Each namespace (None for all), resource and verb that the account is granted."""
    roles = {(item["kind"], item["metadata"].get("namespace"), item["metadata"]["name"]): item for item in objects}
    return {
        (namespace, resource, verb)
        for binding in objects
        if {"kind": "ServiceAccount", "name": account, "namespace": "ops"} in binding.get("subjects", [])
        for namespace in [binding["metadata"].get("namespace")]
        for rule in roles[binding["roleRef"]["kind"], namespace, binding["roleRef"]["name"]]["rules"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def test_each_controller_has_its_own_deployment_and_account() -> None:
    objects = render()
    deployments = named(objects, "Deployment")
    assert len(deployments) == 3
    for controller in ("cluster", "backup", "defrag"):
        deployment = deployments[name := f"etcd-operator-{controller}"]
        assert deployment["metadata"]["labels"]["app.kubernetes.io/component"] == controller
        assert deployment["spec"]["template"]["spec"]["serviceAccountName"] == name
        assert name in named(objects, "ServiceAccount")
        assert f"--controllers={controller}" in container(deployment)["args"]


@pytest.mark.parametrize(
    ("resource", "verb", "holders"),
    [
        ("etcdclusters/status", "patch", {"cluster", "backup", "defrag"}),
        ("etcdclusters", "patch", set()),
        ("secrets", "list", set()),
        ("secrets", "watch", set()),
        ("secrets", "create", {"cluster", "backup"}),
        ("certificates", "create", {"cluster"}),
        ("pods/status", "patch", set()),
        ("pods/status", "update", set()),
        ("jobs", "create", {"backup"}),
        ("pods", "delete", {"cluster"}),
        ("persistentvolumeclaims", "delete", {"cluster"}),
    ],
)
def test_a_right_goes_only_to_those_that_need_it(resource: str, verb: str, holders: set[str]) -> None:
    objects = render()
    controllers = {"cluster", "backup", "defrag"}
    assert {c for c in controllers if (None, resource, verb) in rights(objects, f"etcd-operator-{c}")} == holders


def test_single_mode_has_the_rights_of_all_three() -> None:
    single, split = render(mode="single"), render()
    (deployment,) = named(single, "Deployment").values()
    assert "--controllers=cluster,backup,defrag" in container(deployment)["args"]
    assert rights(single, "etcd-operator") == {r for name in named(split, "Deployment") for r in rights(split, name)}


def test_namespaces_confine_the_rights() -> None:
    objects = render(mode="single", namespaces=["a", "123"])
    granted = rights(objects, "etcd-operator")
    assert {namespace for namespace, resource, _ in granted if resource == "secrets"} == {"a", "123"}
    everywhere = {(resource, verb) for namespace, resource, verb in granted if namespace is None}
    assert {resource for resource, _ in everywhere} == {"storageclasses", "nodes", "persistentvolumes"}
    assert {verb for _, verb in everywhere} == {"get", "list"}
    assert {resource for namespace, resource, _ in granted if namespace == "ops"} == {"leases"}


def test_values_become_flags() -> None:
    image = {"repository": "example.test:5000/operator", "tag": "1"}
    objects = render(image=image, namespaces=["a", "b"], selector="tier in (a, b)", ambientS3="s3://b/p", maxBackups=2)
    assert container(named(objects, "Deployment")["etcd-operator-backup"])["args"] == [
        "--controllers=backup",
        "--agent-image=example.test:5000/operator:1",
        "--leader-lease=etcd-operator",
        "--namespace=a",
        "--namespace=b",
        "--ambient-s3=s3://b/p",
        "--max-backups=2",
        "--selector=tier in (a, b)",
    ]


def test_a_controllers_own_settings_reach_no_other() -> None:
    own = {"serviceAccountAnnotations": {"role": "s3"}, "resources": {"limits": {"cpu": "1"}}}
    objects = render(controllers={"backup": own})
    accounts, deployments = named(objects, "ServiceAccount"), named(objects, "Deployment")
    assert [name for name, item in accounts.items() if "annotations" in item["metadata"]] == ["etcd-operator-backup"]
    limited = [name for name, item in deployments.items() if "cpu" in container(item)["resources"]["limits"]]
    assert limited == ["etcd-operator-backup"]


@pytest.mark.parametrize(
    ("values", "limit"),
    [
        ({}, "1Gi"),
        ({"memoryLimit": ""}, None),
        ({"resources": None}, None),
        ({"resources": {"limits": {"memory": "300Mi"}}}, "300Mi"),
        ({"resources": {"requests": {"memory": "2Gi"}}}, None),
    ],
)
def test_the_default_memory_limit_gives_way_to_the_users_own_figures(values, limit):
    for deployment in named(render(**values), "Deployment").values():
        assert container(deployment)["resources"].get("limits", {}).get("memory") == limit


def test_the_pod_monitor_is_optional_and_finds_every_controller() -> None:
    assert not named(render(), "PodMonitor")
    objects = render(podMonitor={"enabled": True})
    selector = named(objects, "PodMonitor")["etcd-operator"]["spec"]["selector"]["matchLabels"]
    for deployment in named(objects, "Deployment").values():
        assert selector.items() <= deployment["spec"]["template"]["metadata"]["labels"].items()


@pytest.mark.parametrize("values", [{"replica": 2}, {"mode": "both"}, {"namespaces": "a"}, {"ambientS3": "bucket"}])
def test_a_wrong_value_is_refused_by_name(values: Object) -> None:
    with pytest.raises(SandboxError, match=f"(?s)schema.*{next(iter(values))}"):
        render(**values)


def test_the_plain_manifests_are_current() -> None:
    assert manifests.FILE.read_text() == manifests.render(), "run `make generate`"


def test_the_dockerfile_has_the_versions_that_the_sandbox_tests() -> None:
    dockerfile = (CHECKOUT / "deploy/Dockerfile").read_text()
    assert {minor: tag for tag, minor in re.findall(r":(\S+) AS etcd-(\S+)", dockerfile)} == tools.ETCD_VERSIONS
    assert f"PYTHON_IMAGE=python:{images.PYTHON}-" in dockerfile
