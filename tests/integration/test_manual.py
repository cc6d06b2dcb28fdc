"""What the manual tells its reader to apply is accepted by a real API server, or by the chart."""

import json
import re
import shlex
import subprocess
from textwrap import dedent

import pytest
import yaml

from sandbox import manifests, tools
from sandbox.cache import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]
FENCED = re.compile(r"^( *)```(\w*)\n(?P<text>.*?)^\1```$", re.MULTILINE | re.DOTALL)
HEREDOC = re.compile(r"kubectl apply -f - <<EOF\n(?P<text>.*?)^ *EOF$", re.MULTILINE | re.DOTALL)
PATCH = re.compile(r"(?P<text>kubectl patch (?:.*\\\n)*.*)")
CHART_VALUES = "# Chart values"
# A fragment or a patch changes a cluster that the reader already has.
EXISTING = {
    "apiVersion": "etcd.aenix.io/v1alpha1",
    "kind": "EtcdCluster",
    "metadata": {"name": "main"},
    "spec": {
        "backup": {"s3": {"bucket": "backups"}},
        "security": {"tls": {"serverSecret": "server", "clientSecret": "client"}},
    },
}


def quoted(pattern, wanted=lambda match: True):
    """The matches in all pages, each named by its page and line."""
    found = []
    for page in PAGES:
        text = page.read_text()
        for match in filter(wanted, pattern.finditer(text)):
            line = text.count("\n", 0, match.start()) + 1
            found.append(pytest.param(dedent(match["text"]), id=f"{page.name}:{line}"))
    assert found, f"nothing matches {pattern.pattern}"
    return found


def yaml_blocks(chart_values):
    return quoted(FENCED, lambda block: block[2] == "yaml" and (CHART_VALUES in block["text"]) == chart_values)


@pytest.fixture
def dry_run(apiserver, namespace):
    def run(*words, input=None):
        done = apiserver.kubectl("--namespace", namespace, *words, "--dry-run=server", input=input)
        assert not done.stderr  # a patch only warns about an unknown field

    return run


@pytest.fixture
def existing_cluster(apiserver, namespace):
    apiserver.kubectl("--namespace", namespace, "create", "--filename=-", input=json.dumps(EXISTING))


@pytest.mark.parametrize("text", [*yaml_blocks(chart_values=False), *quoted(HEREDOC)])
def test_a_manifest_is_accepted(request, dry_run, text):
    for item in yaml.safe_load_all(text):
        if item.keys() == {"spec"}:
            request.getfixturevalue("existing_cluster")
            dry_run("patch", "etcdcluster/main", "--type=merge", "--patch", json.dumps(item))
        elif item["kind"] == "PodMonitor":  # this API server lacks the Prometheus Operator's CRD
            assert item["apiVersion"] == "monitoring.coreos.com/v1"
            assert item["spec"].keys() >= {"selector", "podMetricsEndpoints"}
        else:
            dry_run("apply", "--validate=strict", "--filename=-", input=json.dumps(item))


@pytest.mark.parametrize("command", quoted(PATCH, lambda match: "--type" in match["text"] or " -p" in match["text"]))
def test_a_patch_is_accepted(existing_cluster, dry_run, command):
    dry_run(*shlex.split(command.replace("\\\n", ""))[1:])


@pytest.mark.parametrize("values", yaml_blocks(chart_values=True))
def test_chart_values_are_accepted(values):
    command = [tools.programs() / "helm", "template", manifests.CHART, "--values=-"]
    done = subprocess.run(command, input=values, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_files_that_the_pages_name_exist():
    text = " ".join(page.read_text() for page in PAGES)
    paths = set(re.findall(r"(?<![\w/])(?:deploy|crds|docs)/[\w/.-]*\w", text))
    assert paths and [path for path in paths if not (CHECKOUT / path).exists()] == []


def test_the_example_for_a_kube_apiserver_is_the_cluster_of_its_page():
    page = HEREDOC.search((CHECKOUT / "docs/production.md").read_text())
    manifest = yaml.safe_load(dedent(page["text"]))
    del manifest["spec"]["backup"]["s3"]["endpoint"]
    assert manifest == yaml.safe_load((CHECKOUT / "deploy/examples/tenant-apiserver.yaml").read_text())
