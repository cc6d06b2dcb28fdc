"""Two installs of the operator and two stores. A kube-apiserver moves between them, as docs/regions.md says."""

import json
import os
import re
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count
from textwrap import dedent
from urllib.parse import urlsplit

import pytest
import yaml

from backup.restore.scratch import free_ports
from sandbox.cache import CHECKOUT
from sandbox.manifests import CHART
from sandbox.shell import call
from tests.support import s3
from tests.support.apiserver import api_server_on
from tests.support.backups import new_keys
from tests.support.node import OPERATOR, EtcdCluster, get, wait
from tests.support.plugin import plugin

PAGE = (CHECKOUT / "docs/regions.md").read_text()
RECONNECTING = 160  # gRPC waits up to 144 s between attempts, and no kubelet restarts these kube-apiservers


class Site:
    """A namespace with an operator and a store of its own."""

    def __init__(self, name, namespace, directory):
        self.name = name
        self.cluster = EtcdCluster(namespace)
        self.directory = directory / name
        self.directory.mkdir()
        self.address = f"{urlsplit(os.environ['S3_ENDPOINT']).hostname}:{free_ports(1)[0]}"
        self.store = ExitStack()
        self.api = None

    def start_store(self):
        return self.store.enter_context(s3.minio(self.directory, self.address))

    @contextmanager
    def running(self):
        namespace = self.cluster.namespace
        repository, tag = get("Pod", OPERATOR)[0]["spec"]["containers"][0]["image"].split(":")
        values = {"mode": "single", "namespaces": [namespace], "image": {"repository": repository, "tag": tag}}
        values["env"] = [{"name": "AWS_EC2_METADATA_DISABLED", "value": "true"}]
        with self.store:
            self.start_store().client.create_bucket(Bucket=f"etcd-{self.name}")
            call("helm", "install", namespace, CHART, "-n", namespace, "--values=-", input=json.dumps(values))
            try:
                yield
            finally:
                call("helm", "uninstall", namespace, "-n", namespace)

    def declare(self, other, identities, standby):
        body = yaml.safe_load(dedent(re.search(r"```yaml\n(.*?) *```", PAGE, re.DOTALL)[1]))
        body["metadata"]["labels"] = {"operator": "own"}
        body["spec"]["standby"] = standby
        backup = body["spec"]["backup"]
        backup["continuous"] = {"interval": "1s"}
        backup["s3"] = self._store_of(self)
        backup["copies"] = [{"name": other.name, "s3": self._store_of(other)}]
        self.cluster.secret("age", identities=identities)
        self.cluster.kubectl("create", "-f-", input=body)

    def _store_of(self, site):
        secret = self.cluster.secret(f"s3-{site.name}", AWS_ACCESS_KEY_ID=s3.KEY_ID, AWS_SECRET_ACCESS_KEY=s3.SECRET)
        return {"bucket": f"etcd-{site.name}", "endpoint": f"http://{site.address}", "credentialsSecret": secret}

    def scale(self, kind, replicas):
        self.cluster.kubectl("scale", kind, "--all", f"--replicas={replicas}")

    def plugin(self, *words):
        return plugin(*words, "-n", self.cluster.namespace)

    def creates(self, name):
        return not self.api.kubectl("create", "configmap", name, "--request-timeout=2s", check=False).returncode

    def config_maps(self):
        def listed():
            return self.api.kubectl("get", "configmaps", "-oname", "--request-timeout=5s", check=False).stdout

        return {line.removeprefix("configmap/") for line in wait(listed).split()}


@contextmanager
def writing(sites):
    """It writes to whichever kube-apiserver takes a write. Yields the site of each that was acknowledged."""
    acknowledged = {}
    done = threading.Event()

    def write():
        for number in count():
            site = sites[number % 2]
            if done.wait(0.2):
                return
            if site.api and site.creates(f"number-{number}"):
                acknowledged[f"number-{number}"] = site

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        try:
            yield acknowledged
        finally:
            done.set()
    writer.result()


@pytest.mark.long
def test_a_control_plane_moves_there_and_back_and_outlives_its_region(new_namespace, tmp_path):
    east, west = sites = [Site(name, new_namespace(), tmp_path) for name in ("east", "west")]
    identities = new_keys().identities[0]
    with east.running(), west.running(), ExitStack() as api_servers:
        east.declare(west, identities, standby=False)
        west.declare(east, identities, standby=True)
        east.api = api_servers.enter_context(api_server_on(east.cluster.settled(), east.directory))
        west.cluster.wait_for("StandbyReady")
        assert not west.cluster.pods()

        with writing(sites) as acknowledged:
            for old, new in ((east, west), (west, east)):
                before = len(acknowledged)
                wait(lambda before=before: len(acknowledged) > before + 3)
                new.cluster.patch(standby=False).wait_for("Ready", "False", "AwaitingHandover")
                old.cluster.patch(standby=True)
                new.cluster.wait_for("Ready")
                assert not old.cluster.pods()
                new.api = new.api or api_servers.enter_context(api_server_on(new.cluster, new.directory))
                wait(lambda new=new: list(acknowledged.values())[-1] is new, timeout=RECONNECTING)
        assert acknowledged.keys() <= east.config_maps()

        revision = east.cluster.put("last")
        wait(lambda: west.cluster.status["site"].get("newestRevision", 0) >= revision)
        east.scale("deployments", 0)
        wait(lambda: len(get("Pod", east.cluster.namespace)) == 3)
        wait(lambda: east.creates("only-east"))
        east.scale("statefulsets", 0)
        east.store.close()
        wait(lambda: not east.cluster.pods())

        assert "will be missing" in west.plugin("takeover", "main", "--dry-run").stdout
        assert "This site serves" in west.plugin("takeover", "main", "--yes").stdout
        wait(lambda: west.creates("only-west"), timeout=RECONNECTING)
        assert acknowledged.keys() <= west.config_maps() - {"only-east"} == west.config_maps()
        assert west.cluster.put("later") > revision

        east.start_store()
        east.scale("statefulsets", 3)
        east.scale("deployments", 1)
        message = east.cluster.wait_for("Ready", "False", "TakenOver", "are archived")["message"]
        wait(lambda: not east.cluster.pods())
        seeing, restoring = (shlex.split(command) for command in re.findall(r"kubectl etcd ([^;]*)", message))
        key = "/registry/configmaps/default/only-east"
        assert key in plugin(*seeing).stdout
        plugin(
            *(word.replace("KEY", key).replace("NAME", "main") for word in restoring),
            "-n",
            west.cluster.namespace,
            "--yes",
        )
        assert {"only-east", "only-west"} <= west.config_maps()
        west.cluster.wait_for("BackupReady")
