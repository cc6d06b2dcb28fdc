"""The verify Job runs under the conditions that the gates will."""

import pytest

from backup.restore.plan import KeyTarget, VerifyResult
from common.api.cluster import Cluster
from common.api.names import VOLUME_PATH
from common.kube.quantity import parse_quantity
from controllers.backup_schedule.jobs import outcome
from controllers.backup_schedule.jobs.pod import pod_template
from tests.support.contexts import PLAN

GIB = 2**30


def pod(gate=None, etcd=None, prove=None, metadata=None, plan=PLAN, work=None, **members):
    members |= {"initContainers": [{"name": "gate", **(gate or {})}], "containers": [{"name": "etcd", **(etcd or {})}]}
    spec = {"podTemplate": {"metadata": metadata or {}, "spec": members}}
    spec["jobPodTemplate"] = {"spec": {"containers": [{"name": "prove", **(prove or {})}]}}
    if work:
        spec["jobPodTemplate"]["spec"]["volumes"] = [{"name": "work", **work}]
    cluster = Cluster({"metadata": {"name": "main", "namespace": "team", "uid": "1"}, "spec": spec})
    labels = cluster.selector | {"etcd.aenix.io/job": "restore"}
    spec = pod_template(cluster, plan, "image", {"name": "main-restore", "labels": labels})["spec"]
    return spec, spec["containers"][0]


def resources(requests=None, **limits):
    return {"resources": {"limits": limits} | ({"requests": requests} if requests else {})}


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({"gate": resources(memory="64Mi"), "etcd": resources(memory="8Gi")}, resources(memory="64Mi")),
        ({"etcd": resources(memory="128Mi")}, resources({"cpu": "50m"}, memory="128Mi")),
        # The gates build on the PVC, and the Job in an emptyDir.
        ({"gate": resources(cpu=1, **{"ephemeral-storage": "1Mi"})}, resources(cpu=1)),
        (
            {"gate": resources({"memory": "2Gi"}, memory="4Gi", cpu=1), "prove": resources(memory="1Gi")},
            resources({"memory": "1Gi"}, memory="1Gi", cpu=1),
        ),
        (
            {"gate": resources(memory="1Gi", cpu=1), "prove": resources({"memory": "2Gi", "cpu": "0.5"})},
            resources({"memory": "2Gi", "cpu": "0.5"}, memory="2Gi", cpu=1),
        ),
    ],
)
def test_the_job_has_the_resources_of_the_gates_unless_its_own_template_says_otherwise(given, wanted):
    parts = pod(**given)[1]["resources"]
    assert all(part.pop("ephemeral-storage") != "1Mi" for part in parts.values())
    assert {part: found for part, found in parts.items() if found} == wanted["resources"]


def disk(**given):
    """The request and the limit, in GiB."""
    found = pod(**given)[1]["resources"]
    return [parse_quantity(found.get(part, {}).get("ephemeral-storage", 0)) / GIB for part in ("requests", "limits")]


def test_the_job_asks_for_two_copies_of_each_database_that_it_opens_and_for_the_log():
    plan = PLAN.model_copy(update={"size": GIB})
    assert disk(plan=plan) == [2.25, 4.5]
    assert disk(plan=plan.model_copy(update={"log_size": GIB})) == [11.25, 38.5]
    target = KeyTarget(request="", found=plan, cluster_id=1, room=None)
    assert disk(plan=plan.model_copy(update={"target": target})) == [4.5, 9]


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({"prove": resources(**{"ephemeral-storage": "1Gi"})}, [1, 1]),
        ({"prove": resources({"ephemeral-storage": "20Gi"})}, [20, 20]),
        ({"work": {"emptyDir": {"medium": "Memory"}}}, [0, 0]),
        ({"work": {"emptyDir": None, "ephemeral": {"volumeClaimTemplate": {}}}}, [0, 0]),
    ],
)
def test_the_jobs_own_template_has_the_last_word_on_its_disk(given, wanted):
    assert disk(**given) == wanted


def test_the_job_has_the_security_context_of_the_gates():
    gate, prove = {"securityContext": {"runAsUser": 7, "runAsGroup": 7}}, {"securityContext": {"runAsGroup": 8}}
    spec, container = pod(gate, prove=prove, securityContext={"runAsUser": None, "fsGroup": 9})
    assert (spec["securityContext"]["fsGroup"], "runAsUser" in spec["securityContext"]) == (9, False)
    wanted = {"runAsUser": 7, "runAsGroup": 8, "readOnlyRootFilesystem": True}
    assert wanted.items() <= container["securityContext"].items()


def test_the_environment_of_the_gates_means_the_same_in_the_job():
    env = [
        {"name": "SSL_CERT_FILE", "value": "/trust/ca.crt"},
        {"name": "TMPDIR", "value": VOLUME_PATH},
        {"name": "LIMIT", "valueFrom": {"resourceFieldRef": {"containerName": "gate", "resource": "limits.memory"}}},
        {"name": "https_proxy", "valueFrom": {"fieldRef": {"fieldPath": "metadata.annotations['proxy']"}}},
        {"name": "no_proxy", "valueFrom": {"configMapKeyRef": {"name": "proxy", "key": "no"}}},
    ]
    mounts = [{"name": "trust", "mountPath": "/trust"}, {"name": "tls-peer", "mountPath": "/peer"}]
    gate = {"env": env, "envFrom": [{"secretRef": {"name": "more"}}], "volumeMounts": mounts}
    volumes = [{"name": "trust", "configMap": {"name": "trust"}}, {"name": "unused", "emptyDir": {}}]
    own = {"name": "no_proxy", "value": "*"}
    spec, container = pod(gate, prove={"env": [own]}, metadata={"annotations": {"proxy": "http://p"}}, volumes=volumes)
    found = {variable["name"]: variable for variable in container["env"]}
    assert list(found)[:4] == ["POD_NAME", "POD_UID", "SSL_CERT_FILE", "TMPDIR"]
    assert found["LIMIT"]["valueFrom"]["resourceFieldRef"]["containerName"] == "prove"
    assert (found["https_proxy"]["value"], found["no_proxy"], container["envFrom"]) == (
        "http://p",
        own,
        gate["envFrom"],
    )
    mounted = {mount["mountPath"]: mount["name"] for mount in container["volumeMounts"]}
    assert (mounted["/trust"], mounted[VOLUME_PATH]) == ("trust", "work")
    assert {volume["name"] for volume in spec["volumes"]} == set(mounted.values()) == {"plan", "work", "trust"}


def ended(result):
    state = {"terminated": {"message": result.model_copy(update={"plan": PLAN.digest}).dump().decode()}}
    statuses = [{"name": "injected", "state": {"running": {}}}, {"name": "prove", "image": "other", "state": state}]
    return outcome.result_of({"metadata": {"name": "job"}}, {"status": {"containerStatuses": statuses}}, PLAN)


def test_a_result_counts_while_an_injected_container_runs_on():
    assert ended(VerifyResult(checksum="sum", revision=7)).revision == 7


@pytest.mark.parametrize("forged", [{}, {"checksum": "sum", "revision": 2**63}, {"checksum": "sum", "revision": -1}])
def test_a_result_that_makes_no_sense_verifies_nothing(forged):
    result = ended(VerifyResult(**forged))
    assert result.error and not result.checksum and not result.final


@pytest.mark.parametrize(
    ("deleted", "exit_reason", "pod_reason", "job_reason", "again"),
    [
        (True, "", "", "BackoffLimitExceeded", True),
        (False, "Unknown", "", "BackoffLimitExceeded", True),
        (True, "", "", "DeadlineExceeded", False),
        (False, "ContainerStatusUnknown", "Evicted", "BackoffLimitExceeded", False),
        (False, "OOMKilled", "", "BackoffLimitExceeded", False),
    ],
)
def test_a_job_starts_again_unless_it_failed_by_itself(deleted, exit_reason, pod_reason, job_reason, again):
    container = {"name": "prove", "state": {"terminated": {"reason": exit_reason}}}
    pod = {"metadata": {"deletionTimestamp": "now"} if deleted else {}}
    pod["status"] = {"reason": pod_reason, "containerStatuses": [container]}
    assert outcome.was_disrupted({"status": {"conditions": [{"reason": job_reason}]}}, pod) == again


@pytest.mark.parametrize(
    ("sandbox", "created", "state", "again"),
    [
        ("False", True, {"waiting": {"reason": "ContainerCreating"}}, True),
        ("False", False, {"waiting": {"reason": "ContainerCreating"}}, False),
        ("True", True, {"waiting": {"reason": "ContainerCreating"}}, False),
        ("False", True, {"terminated": {"reason": "OOMKilled"}}, False),
    ],
)
def test_a_job_starts_again_if_its_node_restarted_between_two_of_its_containers(sandbox, created, state, again):
    containers = [{"name": "sidecar"} | ({"containerID": "1"} if created else {}), {"name": "prove", "state": state}]
    conditions = [{"type": "PodReadyToStartContainers", "status": sandbox}]
    assert outcome.was_disrupted({}, {"status": {"conditions": conditions, "containerStatuses": containers}}) == again
