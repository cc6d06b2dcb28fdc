"""Renders deploy/install.yaml, the chart with its default values, for those who do not use Helm."""

from sandbox import tools
from sandbox.cache import CHECKOUT
from sandbox.shell import call

NAMESPACE = "etcd-operator-system"
CHART = CHECKOUT / "deploy/chart"
FILE = CHECKOUT / "deploy/install.yaml"
HEAD = f"""\
# Generated from deploy/chart by `make generate`. Apply crds/etcdclusters.yaml first. The CRD is not in this
# file, so that `kubectl delete -f` on it removes the operator and no cluster.
apiVersion: v1
kind: Namespace
metadata:
  name: {NAMESPACE}
  labels:
    pod-security.kubernetes.io/enforce: restricted
"""


def render() -> str:
    return HEAD + call(tools.programs() / "helm", "template", "etcd-operator", CHART, f"--namespace={NAMESPACE}")


if __name__ == "__main__":
    FILE.write_text(render())
