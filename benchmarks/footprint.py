"""The operator's memory beside one idle cluster, with all three controllers in one process."""

import subprocess
import time

from benchmarks.figures import Figure
from benchmarks.stage import Controller, namespaces
from sandbox.manifests import CHART
from tests.support.node import OPERATOR, EtcdCluster, get, wait


def _install(mode, pods):
    command = ["helm", "upgrade", "etcd-operator", CHART, "-n", OPERATOR, "--reuse-values", f"--set=mode={mode}"]
    subprocess.run([*command, "--force-conflicts", "--wait"], check=True, capture_output=True)
    wait(lambda: len(get("Pod", OPERATOR)) == pods)


def single(_rounds):
    _install("single", 1)
    try:
        operator = Controller(get("Pod", OPERATOR)[0]["metadata"]["labels"]["app.kubernetes.io/component"])
        with namespaces() as (namespace,):
            cluster, what = EtcdCluster(namespace).apply().settled(), "Peak memory in one process, beside one cluster"
            time.sleep(30)
            yield Figure(what, "MiB", "110 MiB", [operator.peak_mebibytes()])
            cluster.patch(backup={"s3": cluster.s3(), "continuous": {}}).wait_for("BackupReady")
            time.sleep(15)
            yield Figure("The same, with backups and a change log", "MiB", "", [operator.peak_mebibytes()])
    finally:
        _install("split", 3)
