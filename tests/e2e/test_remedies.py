"""A remedy works on the sick cluster that needs it."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from textwrap import dedent

import grpc
import pytest
import yaml
from aetcd import rpc

from common.api.names import VOLUME_PATH
from common.kube.pods import etcd_flags, is_ready
from sandbox.volumes import BOUNDED, PROVISIONED_BY, PROVISIONER
from tests.e2e.test_defrag import MIB, SMALL, distinct, is_full, processes, write
from tests.e2e.test_healing import replaced
from tests.e2e.test_moves import JOIN, flags, membership
from tests.support import manual, sources
from tests.support.node import get, kubectl, wait

pytestmark = pytest.mark.long


def bounded(size):
    return {"size": size, "storageClass": "fast", "volumeClaimTemplate": {"metadata": {"annotations": {BOUNDED: "1"}}}}


def fill(cluster, member):
    """Takes all the room that is left on its volume, among etcd's own files."""
    volume = cluster.volume(member)
    for spare in volume.glob("default.etcd/member/wal/*.tmp"):  # or a restart may get this room back
        os.truncate(spare, 0)
    with (volume / "default.etcd/ballast").open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(volume).free)


def crash_on_full_volumes(cluster, *members):
    """The room that etcd has reserved for its log goes too, so it cannot start again."""
    for member in members:
        cluster.signal(member, signal.SIGSTOP)
        for log in cluster.volume(member).glob("default.etcd/member/wal/*.wal"):
            content = log.read_bytes()
            os.truncate(log, len(content.rstrip(b"\0")))
            os.truncate(log, len(content))
        fill(cluster, member)
        cluster.signal(member, signal.SIGKILL)
    wait(lambda: all(reason_of(cluster, member) == "VolumeFull" for member in members))


def reason_of(cluster, member):
    return next(found["reason"] for found in cluster.status["members"] if found["name"] == member)


def backed_up(cluster, **spec):
    """A cluster whose newest backup has the key `before`, and lacks the key `after`."""
    cluster.apply(backup={"s3": cluster.s3()}, **spec).settled().put("before")
    name = cluster.finished("backup", "one")["lastName"]
    cluster.put("after")
    return name


def test_the_write_ahead_log_does_not_fill_a_small_volume(cluster):
    before = processes(cluster.apply(replicas=1, storage=bounded("1Gi")).settled())
    log = cluster.volume("main-0") / "default.etcd/member/wal"
    for _ in range(4):  # 500 MB, with the history compacted as an API server would
        assert write(cluster, [b"same"] * 1000)
        cluster.call(rpc.KVStub, "Compact", rpc.CompactionRequest(revision=cluster.put("last"), physical=True))
    wait(lambda: len(list(log.glob("*.wal"))) <= 2, timeout=45)
    assert processes(cluster) == before


def test_full_volumes_grow_without_a_quorum(cluster):
    cluster.apply(storage=bounded("256Mi")).settled().put("before")
    crash_on_full_volumes(cluster, *cluster.pods())
    cluster.wait_for("Ready", "False", "NoQuorum", "raise spec.storage.size")
    assert "before" in cluster.patch(storage={"size": "1Gi"}).settled().keys()
    assert flags(cluster, "quota-backend-bytes") == {str(256 * MIB)}


def test_a_larger_quota_ends_nospace_while_a_member_is_down(cluster):
    cluster.apply(options=SMALL, storage=bounded("256Mi")).settled()
    cluster.put("before")
    victim = next(name for name in cluster.pods() if name != cluster.leader())
    crash_on_full_volumes(cluster, victim)

    def is_refused():
        with suppress(grpc.RpcError):  # a rescue pauses the cluster
            return not write(cluster, distinct(200)) and is_full(cluster)

    wait(is_refused)
    cluster.patch(options={"quota-backend-bytes": 48 * MIB})
    wait(lambda: flags(cluster, "quota-backend-bytes") == {str(48 * MIB)})
    cluster.wait_for("SpaceAvailable")
    cluster.put("after")
    assert {"before", "after"} <= cluster.keys()
    assert not is_ready(cluster.get("Pod", victim))
    assert any("reads pause" in message for _, message in cluster.events())


def test_a_corrupt_alarm_that_names_a_member_which_is_down_ends_with_its_replacement(cluster):
    cluster.apply().settled().put("before")
    leader = cluster.leader()
    victim = next(name for name in cluster.pods() if name != leader)
    alarm = rpc.AlarmRequest(action="ACTIVATE", memberID=int(cluster.member_ids()[victim], 16), alarm="CORRUPT")

    def harm():
        cluster.patch(paused=True).wait_for("Synchronized", "False", "Paused")
        cluster.signal(victim, signal.SIGSTOP)
        cluster.call(rpc.MaintenanceStub, "Alarm", alarm, leader)
        wait(lambda: not any(map(is_ready, cluster.pods().values())))
        cluster.wait_for("Ready", "False", "Corrupt")
        cluster.patch(paused=None)

    replaced(cluster, victim, harm)
    assert "before" in cluster.keys()
    cluster.assert_members_agree()


def test_a_restore_leaves_a_wrong_flag_to_its_window(cluster):
    window = {"schedule": f"0 {(datetime.now(UTC) + timedelta(hours=12)).hour} * * *", "duration": "1h"}
    backup = backed_up(cluster, maintenance=window)
    cluster.patch(options={"listen-client-http-urls": 256}).wait_for("Synchronized", "False", "AwaitingWindow")
    assert cluster.finished("restore", backup)["phase"] == "Succeeded"
    cluster.wait_for("AllMembersReady")
    cluster.wait_for("Synchronized", "False", "AwaitingWindow", "main-0, main-1, main-2")
    assert cluster.keys() == {"before"}
    assert flags(cluster, "listen-client-http-urls") == {None}
    wait(lambda: "listen-client-http-urls" in etcd_flags(cluster.get("StatefulSet")["spec"]["template"]["spec"]))


@pytest.mark.parametrize("harm", [fill, crash_on_full_volumes])
def test_a_restore_passes_over_a_member_whose_volume_is_full(cluster, harm):
    backup = backed_up(cluster, storage=bounded("1Gi"))
    harm(cluster, next(name for name in cluster.pods() if name != cluster.leader()))
    assert cluster.finished("restore", backup)["phase"] == "Succeeded"
    assert cluster.settled().keys() == {"before"}
    cluster.assert_members_agree()


def test_a_member_that_loses_its_disk_is_replaced_while_a_restore_waits(cluster):
    backup = backed_up(cluster, jobPodTemplate={"spec": {"nodeSelector": {"no": "such-node"}}})
    cluster.request("restore", backup).wait_for("Synchronized", "False", "PreparingRestore")
    before = cluster.member_ids()["main-1"]
    shutil.rmtree(cluster.volume("main-1") / "default.etcd")
    cluster.kubectl("delete", "pod", "main-1")
    wait(lambda: cluster.member_ids().get("main-1") not in (None, "", before))
    cluster.wait_for("AllMembersReady")
    assert cluster.status["restore"]["phase"] == "Preparing"


def test_a_cutover_waits_for_pods_that_are_not_ready_and_a_mended_spec_lets_it_go_on(cluster):
    old = sources.plain(cluster.namespace)
    cluster.apply(bootstrap=JOIN, podTemplate={"spec": {"readinessGates": [{"conditionType": "example.com/never"}]}})
    wait(lambda: any(name.startswith("main") and not found.isLearner for name, found in membership(old).items()))
    cluster.request("cutover", "yes").wait_for("Synchronized", "False", message="its Pod is not ready")
    assert "CutoverRequested" not in dict(cluster.events())
    cluster.patch(podTemplate=None).settled()
    assert sorted(membership(cluster)) == ["main-0", "main-1", "main-2"]


def test_an_expansion_that_stalls_is_shown_and_holds_up_no_restart(cluster):
    cluster.apply(replicas=1, storage={"size": "1Gi", "storageClass": "fast"}).settled()
    volume = cluster.pvcs()["data-main-0"]["spec"]["volumeName"]
    kubectl("annotate", "pv", volume, f"{PROVISIONED_BY}-")  # the sandbox then leaves it alone
    cluster.patch(storage={"size": "2Gi"}, options={"max-txn-ops": 256})
    wait(lambda: cluster.pvcs()["data-main-0"]["spec"]["resources"]["requests"]["storage"] == "2Gi")
    status = "status: {conditions: [{type: ControllerResizeError, status: 'True', message: out of disk quota}]}"
    cluster.kubectl("patch", "pvc", "data-main-0", "--subresource=status", "--type=merge", "-p", status)
    cluster.wait_for("Synchronized", "False", "ExpansionStalled", "out of disk quota")
    assert flags(cluster, "max-txn-ops") == {"256"}
    assert flags(cluster, "quota-backend-bytes") == {str(256 * MIB)}

    kubectl("annotate", "pv", volume, f"{PROVISIONED_BY}={PROVISIONER}")
    assert flags(cluster.settled(), "quota-backend-bytes") == {str(512 * MIB)}


def test_a_rebuild_that_is_refused_does_not_look_like_progress(cluster):
    cluster.apply(replicas=1, backup={"s3": cluster.s3()}, bootstrap={"restore": {}})
    cluster.wait_for("Synchronized", "False", "RestoreRefused", "no backup")


def test_a_manifest_from_the_aenix_webhook_is_adopted_with_one_budget(cluster):
    renamed = {"metadata": {"name": "renamed"}}
    old = sources.aenix(cluster, size=1, podTemplate={"spec": {}}, podDisruptionBudgetTemplate=renamed)
    null = '[{"op": "add", "path": "/spec/podTemplate/spec/containers", "value": null}]'
    cluster.kubectl("patch", "ec", "main", "--type=json", "-p", null)
    assert cluster.get()["spec"]["podTemplate"]["spec"] == {"containers": None}
    metadata = {"name": "main", "ownerReferences": cluster.get("StatefulSet")["metadata"]["ownerReferences"]}
    spec = {"minAvailable": 1, "selector": {"matchLabels": old.labels}}
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec}
    cluster.kubectl("create", "-f-", input=budget)
    cluster.request("adopt", "yes").settled()
    assert [found["metadata"]["name"] for found in get("PodDisruptionBudget", cluster.namespace)] == ["renamed"]


def test_the_page_on_joining_works_as_written_for_a_chart_that_signs_its_tokens(cluster):
    old = sources.chart(cluster.namespace, signs_tokens=True)
    old.put("before")
    page = manual.part("migrating.md", "Join a running etcd", "Import a snapshot")
    script = dedent(re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1])
    subprocess.run(["sh", "-ec", script.replace("kubectl ", f"kubectl -n {cluster.namespace} ")], check=True)
    cluster.kubectl("apply", "-f-", input=yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]))
    cluster.access = old.access
    cluster.wait_for("Synchronized", "False", "AwaitingCutover")
    cluster.request("cutover", "yes").settled()

    old.kubectl("delete", "statefulset/old", "secret/old-etcd", "secret/old-etcd-jwt-token")
    before = set(cluster.pod_uids().values())
    cluster.kubectl("delete", "pod", "main-0")
    wait(lambda: set(cluster.pod_uids().values()) - before)
    assert "before" in cluster.settled().keys("main-0")


def test_an_init_container_can_hand_the_volume_to_the_gate(cluster):
    sources.allow_root(cluster.namespace)
    chown = {
        "name": "chown",
        "image": "localhost/busybox:1",
        "command": ["chown", "65532", VOLUME_PATH],
        "securityContext": {"runAsUser": 0, "runAsNonRoot": False},
        "volumeMounts": [{"name": "data", "mountPath": VOLUME_PATH}],
    }
    pod = {"initContainers": [chown], "securityContext": {"$patch": "replace", "runAsUser": 65532}}  # no fsGroup
    cluster.apply(replicas=1, podTemplate={"spec": pod}).settled().put("key")
