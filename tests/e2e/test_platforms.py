"""Platforms and stores that differ from the sandbox's own: OpenShift, a proxy, Object Lock and a cloud identity."""

import json
import os
import subprocess
import time
from contextlib import contextmanager

import boto3
import pytest

from sandbox.layout import NODE_IP, POD_RANGE
from sandbox.manifests import CHART
from sandbox.shell import call
from tests.support import identity
from tests.support.archive import backups
from tests.support.node import OPERATOR, get, wait
from tests.support.s3 import S3, minio, proxy
from tests.support.webhook import restricted_v2

pytestmark = pytest.mark.long


def apply_for_another_operator(cluster, **spec):
    body = {"apiVersion": "etcd.aenix.io/v1alpha1", "kind": "EtcdCluster", "spec": spec}
    cluster.kubectl("create", "-f-", input=body | {"metadata": {"name": cluster.name, "labels": {"operator": "own"}}})
    return cluster


def operator_image():
    return get("Pod", OPERATOR)[0]["spec"]["containers"][0]["image"]


def assert_restores_a_deleted_key(cluster):
    cluster.delete("kept")
    done = cluster.finished("restore", "latest")
    assert done["phase"] == "Succeeded", done
    assert "kept" in cluster.settled().keys()


def test_on_openshift_and_behind_a_proxy_the_chart_and_a_cluster_run_with_their_defaults(cluster):
    namespace, (repository, tag) = cluster.namespace, operator_image().split(":")
    with restricted_v2(namespace) as admitted, proxy(S3(os.environ["S3_ENDPOINT"]), host=NODE_IP) as front:
        variables = {"HTTP_PROXY": front.endpoint, "HTTPS_PROXY": front.endpoint, "NO_PROXY": POD_RANGE}
        variables["AWS_EC2_METADATA_DISABLED"] = "true"
        values = {"mode": "single", "namespaces": [namespace], "image": {"repository": repository, "tag": tag}}
        values["env"] = [{"name": name, "value": value} for name, value in variables.items()]
        call("helm", "install", "own", CHART, "-n", namespace, "--values=-", input=json.dumps(values))
        try:
            only_by_proxy = cluster.s3(endpoint="http://store.invalid")
            apply_for_another_operator(cluster, backup={"s3": only_by_proxy}).settled().put("kept")
            assert cluster.finished("backup", "now")["lastName"]
            assert_restores_a_deleted_key(cluster)
        finally:
            call("helm", "uninstall", "own", "-n", namespace)
    kinds = {pod["metadata"]["labels"]["app.kubernetes.io/name"]: pod["metadata"] for pod in admitted}
    assert kinds.keys() == {"etcd-operator", "etcd", "etcd-job"}
    for metadata in (kinds["etcd"], kinds["etcd-job"]):
        assert metadata["labels"]["sidecar.istio.io/inject"] == "false"
        assert metadata["annotations"]["linkerd.io/inject"] == "disabled"


def test_a_locked_bucket_that_was_emptied_restores_in_place_and_rebuilds_the_cluster(cluster):
    s3, bucket = boto3.client("s3", "us-east-1", endpoint_url=os.environ["S3_ENDPOINT"]), cluster.namespace
    s3.create_bucket(Bucket=bucket, ObjectLockEnabledForBucket=True)
    spec = {"replicas": 1, "storage": {"whenDeleted": "Delete"}}
    spec["backup"] = {"s3": cluster.s3(bucket=bucket), "continuous": {"interval": "1s", "window": "1h"}}
    cluster.apply(**spec).settled().wait_for("BackupReady")
    spec["backup"]["s3"]["objectLock"] = {"mode": "Compliance", "duration": "2h"}
    cluster.apply(**spec)
    wait(lambda: backups(cluster, "lock"))
    point = cluster.put("kept")
    deleted = cluster.delete("kept")
    wait(lambda: any(item.get("logUntilRevision", 0) >= deleted for item in backups(cluster)))

    def delete_everything():
        for item in s3.list_objects_v2(Bucket=bucket)["Contents"]:
            s3.put_object(Bucket=bucket, Key=item["Key"], Body=b"ransom")
            s3.delete_object(Bucket=bucket, Key=item["Key"])

    delete_everything()
    assert cluster.finished("restore", f"rev:{point}")["phase"] == "Succeeded"
    assert cluster.settled().keys() == {"kept"}
    cluster.put("later")
    cluster.finished("backup", "last")
    cluster.kubectl("delete", "etcdcluster", "main", "--cascade=foreground")
    wait(lambda: not cluster.pvcs())
    delete_everything()
    assert cluster.apply(**spec, bootstrap={"restore": {"ifMissing": "Empty"}}).settled().keys() == {"kept", "later"}


@contextmanager
def operator_with_a_cloud_identity(namespace, ambient, endpoint, token_file):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    environment |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": endpoint, "AWS_REGION": "us-east-1"}
    environment |= {"AWS_WEB_IDENTITY_TOKEN_FILE": str(token_file), "AWS_ROLE_ARN": identity.ROLE}
    flags = [f"--{flag}={namespace}" for flag in ("namespace", "leader-namespace")]
    flags += [f"--agent-image={operator_image()}", f"--ambient-s3={ambient}", "--port=0"]
    with subprocess.Popen(["etcd-operator", "run", *flags], env=environment) as operator:
        try:
            yield
        finally:
            operator.kill()


def test_credentials_from_sts_expire_in_the_middle_of_a_backup_and_of_a_restore(cluster, tmp_path):
    logins, downloads, held_back = {}, [], []

    def outlive_the_credentials(_=None):
        end = time.time() + 12
        wait(lambda: time.time() > end)

    def rule(request):
        is_backups_check = request.headers.get("Range", "").startswith("bytes=0-")
        if "Signature=" in request.path and not is_backups_check:
            answers = downloads
            if issuer.lifetime == 10:
                issuer.lifetime, answers = 600, held_back  # the member's own download overtakes this one
                outlive_the_credentials()
            return lambda reply: answers.append(reply.status)
        if "?upload" in request.path and request.command == "POST":
            logins[request.path] = request.headers["X-Amz-Security-Token"]
            return outlive_the_credentials if request.path.endswith("?uploads") and len(logins) == 1 else None
        return None

    with (
        identity.provider(tmp_path / "token", lifetime=10) as issuer,
        minio(tmp_path, **issuer.for_minio) as store,
        proxy(store, host=NODE_IP) as front,
    ):
        front.rule, bucket = rule, store.new_bucket().bucket
        with operator_with_a_cloud_identity(cluster.namespace, f"s3://{bucket}", front.endpoint, issuer.file):
            s3 = {"bucket": bucket, "forcePathStyle": True}
            apply_for_another_operator(cluster, replicas=1, backup={"s3": s3}).settled().put("kept")
            for number in range(9):
                cluster.put(f"large/{number}", os.urandom(2**20))
            assert cluster.finished("backup", "now")["lastName"]
            assert len(logins) == len(set(logins.values())) == 2  # one upload, begun and completed under two logins
            assert_restores_a_deleted_key(cluster)
    assert held_back[0] in (400, 403) and downloads[-1] == 200
