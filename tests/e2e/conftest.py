"""Tests on a full node. They run under `sandbox/run`, several at a time, each in a namespace of its own.

One that disturbs the operator itself or the node is marked `alone`.
"""

import json
import re
import secrets
import subprocess
from contextlib import suppress
from urllib.error import URLError
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
import yaml

from sandbox.layout import CONTROL_PLANE, CONTROL_PLANE_TAINT
from tests.support.monitoring import ALERTS_FILE
from tests.support.node import OPERATOR, EtcdCluster, get, kubectl, wait

_LONGEST = (
    "test_no_write_is_lost_through",
    "test_a_locked_cluster",
    "test_a_lone_member",
    "test_without_quorum",
    "test_under_a_quota",
    "test_an_aenix_cluster_is_left_alone",
    "test_a_chart_with_a_password",
    "test_each_member_loses",
)
# The other tests stay clear of the workers that those marked `nodes` switch off.
_ON_THE_CONTROL_PLANE = {
    "scheduler.alpha.kubernetes.io/node-selector": f"kubernetes.io/hostname={CONTROL_PLANE.name}",
    "scheduler.alpha.kubernetes.io/defaultTolerations": json.dumps(
        [{"key": CONTROL_PLANE_TAINT, "operator": "Exists"}]
    ),
}


@pytest.hookimpl(trylast=True)  # after -m has deselected
def pytest_collection_modifyitems(items):
    """The longest start first, each on a worker of its own, which is handed two tests at the start.

    Those of bootstrap are short, and fill the gaps at the end. The upgrade is the first of those that run alone,
    because `make test` begins with the release installed.
    """
    items.sort(key=lambda item: (item.path.name == "test_bootstrap.py", item.path.name != "test_upgrade.py"))
    longest = [item for start in _LONGEST for item in items if item.name.startswith(start)]
    items[:] = [item for item in items if item not in longest]
    for place, item in enumerate(longest):
        items.insert(2 * place, item)


@pytest.fixture
def new_namespace(request):
    made = []

    def create():
        made.append(f"test-{secrets.token_hex(3)}")
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        annotations = {} if request.node.get_closest_marker("nodes") else _ON_THE_CONTROL_PLANE
        metadata = {"name": made[-1], "labels": labels, "annotations": annotations}
        kubectl("create", "-f-", input={"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        return made[-1]

    request.node.namespaces = made
    yield create
    for name in made:
        # Left to the namespace, the Pods would go first and slowly, and their controllers would try to repair that.
        kubectl("-n", name, "delete", "etcdclusters,statefulsets,pods", "--all", "--now", "--wait=false")
        kubectl("delete", "namespace", name, "--wait=false", "--ignore-not-found")


@pytest.fixture
def namespace(new_namespace):
    return new_namespace()


@pytest.fixture
def cluster(namespace):
    """Not applied yet."""
    return EtcdCluster(namespace)


@pytest.fixture
def prometheus(tmp_path):
    """Calls its API."""
    pods = get("Pod", OPERATOR, selector="app.kubernetes.io/name=etcd-operator")
    targets = [f"{pod['status']['podIP']}:8080" for pod in pods if pod["status"]["phase"] == "Running"]
    config = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
        "rule_files": [str(ALERTS_FILE)],
        "scrape_configs": [{"job_name": "etcd-operator", "static_configs": [{"targets": targets}]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    log = tmp_path / "log"
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with log.open("w") as output:
        process = subprocess.Popen([*command, "--web.listen-address=127.0.0.1:0"], cwd=tmp_path, stderr=output)

    def api(path, **query):
        with urlopen(f"http://{address}/api/v1/{path}?{urlencode(query)}", timeout=60) as reply:
            return json.load(reply)["data"]

    def serves():
        with suppress(URLError):
            return api("rules")["groups"]

    try:
        address = wait(lambda: re.search(r'"Listening on" address=(\S+)', log.read_text()))[1]
        wait(serves)
        yield api
    finally:
        process.kill()
        process.wait()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed:
        report.sections.append(("the operator", kubectl("-n", OPERATOR, "get", "pods,leases", check=False)))
    for namespace in getattr(item, "namespaces", []) if report.failed else []:
        report.sections.append(
            (f"pods in {namespace}", kubectl("-n", namespace, "get", "pods,pvc,nodes", "-owide", check=False))
        )
        for name in (pod["metadata"]["name"] for pod in get("Pod", namespace)):
            log = kubectl("-n", namespace, "logs", name, "--all-containers", "--tail=30", check=False)
            report.sections.append((f"log of {name}", log))
        for body in get("EtcdCluster", namespace):
            events = EtcdCluster(namespace, body["metadata"]["name"]).events()
            story = "\n".join(f"{reason}: {message}" for reason, message in events[-40:])
            report.sections.append(
                (body["metadata"]["name"], f"{yaml.safe_dump(body.get('status'), width=200)}{story}")
            )
    return report
