"""Moving in, and changing TLS, under a writer and an open watch. `make test-all` also kills the operator."""

import base64
import os
import re
import shutil
import signal
import subprocess
from contextlib import nullcontext

import grpc
import pytest
import yaml
from aetcd import rpc

from common.api.names import INSTANCE, SERVING
from common.etcd.channels import sync_channel
from common.etcd.endpoint import Access
from common.etcd.versions import DEFAULT
from common.kube.pods import container_status, etcd_flags, is_ready
from sandbox.cache import CHECKOUT
from tests.support import pki, sources
from tests.support.archive import backups
from tests.support.backups import sandbox_location
from tests.support.kills import killed_after
from tests.support.node import WITHOUT_TLS, EtcdCluster, firewall, get, process_of, wait
from tests.support.plugin import plugin, plugin_json
from tests.support.traffic import traffic

JOIN = {"join": {"podSelector": {INSTANCE: "old"}}}
long = pytest.mark.long


@pytest.fixture(params=["steady", pytest.param("killed", marks=[pytest.mark.alone, long])])
def steps(request):
    """Around the work that has Events with these reasons."""
    return killed_after if request.param == "killed" else lambda *_: nullcontext()


def versions(namespace):
    kinds = ("StatefulSet", "Service", "ConfigMap", "Pod", "PersistentVolumeClaim", "PodDisruptionBudget")
    found = (item for kind in kinds for item in get(kind, namespace))
    keys = ("uid", "generation", "labels", "annotations", "ownerReferences")
    return [([item["metadata"].get(key) for key in keys], item.get("spec"), item.get("data")) for item in found]


def membership(cluster):
    reply = cluster.call(rpc.ClusterStub, "MemberList", rpc.MemberListRequest(linearizable=True))
    return {member.name: member for member in reply.members}


def pvc_uids(cluster):
    """Of the PVCs that are not being deleted."""
    found = (pvc["metadata"] for pvc in cluster.pvcs().values())
    return {metadata["name"]: metadata["uid"] for metadata in found if "deletionTimestamp" not in metadata}


def flags(cluster, name):
    return {etcd_flags(pod["spec"]).get(name) for pod in cluster.pods().values()}


def test_an_aenix_cluster_is_left_alone_and_backed_up_and_then_adopted_in_place(cluster, steps):
    storage = {"volumeClaimTemplate": {"metadata": {"name": "store"}}}
    sources.aenix(cluster, claim="store", storage=storage, options={"quota-backend-bytes": ""})
    before, run = versions(cluster.namespace), lambda *words, **more: plugin("-n", cluster.namespace, *words, **more)
    with traffic(cluster):
        cluster.patch(backup={"s3": cluster.s3()}, options={"name": "x"})
        cluster.wait_for("Synchronized", "False", "AwaitingAdoption", "the operator owns this flag")
        assert "In the way: spec.options.name" in run("adopt", "main", "--yes", code=1).stderr
        assert "first run kubectl etcd adopt" in run("restore", "main", "latest", code=1).stderr
        cluster.patch(options={"name": None}).wait_for("AllMembersReady")
        assert cluster.status["ready"] and cluster.status["version"] == "v3.5.12"
        first = cluster.finished("backup", "before")["lastName"]
        assert cluster.finished("defrag", "before")["lastSuccessTime"]
        assert "adopt them" in cluster.finished("restore", first)["message"]
        assert "v3.5.12" in run("adopt", "main", "--dry-run").stdout
        assert versions(cluster.namespace) == before

        ids, address = cluster.member_ids(), cluster.endpoint().address
        volumes = {name: pvc["spec"]["volumeName"] for name, pvc in cluster.pvcs().items()}
        with steps(cluster, "Adopting", "Restart", "AdoptionEnded"):
            run("adopt", "main", "--yes", "--no-wait")
            wait(lambda: any("initContainers" in pod["spec"] and is_ready(pod) for pod in cluster.pods().values()))
            assert SERVING in cluster.get("Service")["spec"]["selector"], "or an old Pod stops while it gets clients"
            # An old Pod reads the aenix operator's ConfigMap at each start. The leader stays old the longest.
            if old := [name for name, pod in cluster.pods().items() if "initContainers" not in pod["spec"]]:
                cluster.signal(leader if (leader := cluster.leader()) in old else old[0], signal.SIGKILL)
            wait(lambda: "AdoptionEnded" in dict(cluster.events()))
        cluster.settled()
    assert (cluster.member_ids(), cluster.endpoint().address) == (ids, address)
    assert {name: pvc["spec"]["volumeName"] for name, pvc in cluster.pvcs().items()} == volumes
    assert cluster.status["version"] == "v3.5.12" and cluster.status["backup"]["lastName"] != first
    assert flags(cluster, "quota-backend-bytes") == {str(int(0.95 * 2**32))}
    assert (flags(cluster, "peer-auto-tls"), flags(cluster, "auto-compaction-retention")) == ({"true"}, {"5m"})
    assert cluster.finished("restore", f"{first}#after")["phase"] == "Succeeded"
    cluster.settled().assert_members_agree()


@long
@pytest.mark.parametrize("kind", ["own TLS", "emptyDir"])
def test_other_aenix_clusters_are_adopted(cluster, steps, kind):
    source = {"restore": {"source": {"pvc": {"claimName": "long-gone"}}}}
    sources.aenix(cluster, **{"ca": pki.authority("ca")} if kind == "own TLS" else {"claim": ""}, bootstrap=source)
    cluster.wait_for("Synchronized", "False", "AwaitingAdoption", "To do that")
    with traffic(cluster), steps(cluster, "Adopting", *["Restart"] if kind == "own TLS" else ["Remove", "Promote"]):
        plugin("-n", cluster.namespace, "adopt", "main", "--yes")
    assert all(container_status(pod, "gate") for pod in cluster.settled().pods().values())
    assert len(cluster.pvcs()) == (3 if kind == "own TLS" else 0)
    cluster.assert_members_agree()
    if kind == "emptyDir":
        cluster.patch(replicas=0).wait_for("Synchronized", "False", "InvalidSpec", "would lose the data")


@long
def test_an_adopted_cluster_gets_its_own_peer_certificates_and_outlives_its_etcdcluster(cluster):
    sources.aenix(cluster, claim="store")
    with traffic(cluster):
        cluster.request("adopt", "yes").settled()
        security = {"tls": {"peerSecret": sources.peer_secret(cluster, pki.authority("ca"))}}
        cluster.patch(security=security).settled()
    assert (flags(cluster, "peer-auto-tls"), flags(cluster, "peer-client-cert-auth")) == ({None}, {"true"})
    cluster.kubectl("delete", "etcdcluster", "main", "--cascade=foreground")
    assert "traffic" in cluster.apply(security=security).settled().keys()
    assert sorted(cluster.pvcs()) == ["store-main-0", "store-main-1", "store-main-2"]


@long
@pytest.mark.parametrize("claim", ["store", "data"])
def test_an_aenix_cluster_that_is_deleted_before_its_adoption_comes_back_with_its_data(cluster, claim):
    storage = {"volumeClaimTemplate": {"metadata": {"name": claim}}}
    ca = pki.authority("ca") if claim == "data" else None  # with TLS and a login
    sources.aenix(cluster, ca, claim=claim, storage=storage).put("before")
    spec = cluster.get()["spec"]
    cluster.wait_for("Synchronized", "False", "AwaitingAdoption")
    ids = cluster.member_ids()
    volumes = pvc_uids(cluster)
    cluster.kubectl("delete", "etcdcluster", "main", "--cascade=foreground")
    wait(lambda: not cluster.pods())
    assert "before" in cluster.apply(**spec).settled().keys()
    assert pvc_uids(cluster) == volumes
    assert cluster.member_ids() == ids
    assert cluster.status["version"] == "v3.5.12"
    cluster.assert_members_agree()


@long
def test_empty_pvcs_of_the_aenix_operator_give_an_ordinary_new_cluster(cluster):
    sources.aenix(cluster, size=1)
    directory = cluster.volume("main-0") / "default.etcd"
    cluster.kubectl("delete", "etcdcluster", "main", "--cascade=foreground")
    wait(lambda: not cluster.pods())
    shutil.rmtree(directory)
    assert cluster.apply(replicas=1).settled().keys() == set()
    assert "VolumesFound" in dict(cluster.events())
    assert "inherited" not in cluster.status["record"]
    assert cluster.status["version"] == str(DEFAULT)


@long
def test_the_aenix_spelling_of_an_import_works_and_a_pvc_is_refused(cluster):
    old = sources.plain(cluster.namespace, size=1)
    old.put("imported")
    with sync_channel(old.endpoint()) as channel:
        file = b"".join(part.blob for part in rpc.MaintenanceStub(channel).Snapshot(rpc.SnapshotRequest()))
    sandbox_location(cluster).store.put(key := f"{cluster.namespace}/main/old one.db", file)
    cluster.apply(replicas=1, bootstrap={"restore": {"source": {"pvc": {"claimName": "snapshots"}}}})
    cluster.wait_for("Synchronized", "False", "InvalidSpec", "Upload the snapshot file to a bucket")
    s3 = cluster.s3(key=key, forcePathStyle=True)
    s3["credentialsSecretRef"] = {"name": s3.pop("credentialsSecret")}
    assert "imported" in cluster.apply(replicas=1, bootstrap={"restore": {"source": {"s3": s3}}}).settled().keys()


def test_a_chart_with_a_password_is_joined_and_cut_over(cluster, steps):
    old = sources.chart(cluster.namespace)
    security = {"enableAuth": True, "rootPasswordSecret": cluster.secret("root", password=sources.CHART_PASSWORD)}
    cluster.access, before = old.access, (old.pod_uids(), old.pvcs())
    with traffic(old) as clients:
        cluster.apply(bootstrap=JOIN, security=security, version="v3.6.18", options={"quota-backend-bytes": "1Gi"})
        message = cluster.wait_for("Synchronized", "False", "CannotJoin", "must be a 3.5 release")["message"]
        assert "below the source's 2.0 GiB" in message and len(membership(old)) == 3 and not cluster.status["ready"]
        with steps(cluster, "Joining", "Join", "Promote", "CutoverRequested", "Lead", "Remove", "CutOver"):
            cluster.patch(version=None, options=None).wait_for("Synchronized", "False", "AwaitingCutover")
            assert [name for name, member in membership(old).items() if member.isLearner] == ["main-2"]
            assert "split these members off" in cluster.finished("restore", "latest")["message"]
            clients.move_to(cluster)
            plugin("-n", cluster.namespace, "cutover", "main", "--yes")
        cluster.settled()
    assert sorted(membership(cluster)) == ["main-0", "main-1", "main-2"]
    assert (old.pod_uids(), old.pvcs()) == before and cluster.status["version"].startswith("v3.5")
    cluster.assert_members_agree()


@long
def test_trust_and_routes_are_checked_and_a_join_can_be_withdrawn(cluster, steps):
    theirs, ours = pki.authority("theirs"), pki.authority("ours")
    old = sources.plain(cluster.namespace, theirs)
    ids = {name: member.ID for name, member in membership(old).items()}

    def refused(cause):
        cluster.wait_for("Synchronized", "False", "CannotJoin", cause)
        assert [name for name, member in membership(old).items() if not member.isLearner] == list(ids)
        cluster.patch(replicas=0).wait_for("Synchronized", "False", "Withdrawn")

    with traffic(old) as clients:
        cluster.apply(bootstrap=JOIN, security={"tls": {"peerSecret": sources.peer_secret(cluster, ours)}})
        refused("we do not accept the source's peer certificate")
        sources.peer_secret(cluster, ours, ours, theirs)
        cluster.patch(replicas=3)
        refused("does not accept our peer certificate")
        sources.peer_secret(cluster, theirs)
        addresses = ", ".join(pod["status"]["podIP"] for pod in old.pods().values())
        with firewall("forward", f"ip saddr {{ {addresses} }} ip daddr != {{ {addresses} }} tcp dport 2380 drop"):
            cluster.patch(replicas=3)
            refused("does not reach it (no call has come in on port 2380)")

        with steps(cluster, "Join", "Promote", "Remove", "Discard"):
            cluster.patch(replicas=3).wait_for("Synchronized", "False", "AwaitingCutover")
            cluster.patch(replicas=0).wait_for("Synchronized", "False", "Withdrawn")
        assert {name: member.ID for name, member in membership(old).items()} == ids
        wait(lambda: not cluster.pvcs())

        cluster.patch(replicas=3).wait_for("Synchronized", "False", "AwaitingCutover")
        cluster.kubectl("delete", "etcdcluster", "main", "--cascade=foreground")
        clients.flows()
        cluster.apply(bootstrap=JOIN, security={"tls": {"peerSecret": "main-peer"}})
        cluster.wait_for("Synchronized", "False", "AwaitingCutover")
        clients.move_to(cluster)
        cluster.request("cutover", "yes").settled()
    assert sorted(membership(cluster)) == ["main-0", "main-1", "main-2"]


@long
def test_a_source_that_comes_back_empty_costs_no_volume_and_the_command_in_status_recovers(cluster):
    old = sources.plain(cluster.namespace, persistent=False)
    cluster.apply(bootstrap=JOIN).wait_for("Synchronized", "False", "AwaitingCutover")
    old.put("before")
    wait(lambda: "before" in cluster.keys("main-0"))
    volumes = pvc_uids(cluster)

    # Members of ours that ran meanwhile could win the election, and fill the empty source again.
    for member in cluster.pods():
        cluster.signal(member, signal.SIGSTOP)
    old.kubectl("scale", "statefulset/old", "--replicas=0")
    wait(lambda: not old.pods())
    old.kubectl("scale", "statefulset/old", "--replicas=3")
    wait(lambda: old.get("StatefulSet")["status"].get("readyReplicas") == 3)
    for pod in cluster.pods().values():
        if process := process_of(pod, "etcd"):
            os.kill(process, signal.SIGCONT)
    assert "before" not in old.keys()

    wait(lambda: cluster.condition("Ready")["reason"] == "QuorumLost" or pvc_uids(cluster) != volumes)
    assert pvc_uids(cluster) == volumes
    command = re.search(r"kubectl [^']*'[^']*survivor[^']*'", cluster.condition("Ready")["message"])
    subprocess.run(command[0], shell=True, check=True)
    wait(lambda: cluster.status.get("restore", {}).get("phase") == "Succeeded")
    assert "before" in cluster.settled().keys()
    assert sorted(membership(cluster)) == ["main-0", "main-1", "main-2"]
    cluster.assert_members_agree()


@long
def test_a_lone_source_with_self_signed_peers_serves_our_service_until_the_cutover(cluster):
    old = sources.plain(cluster.namespace, size=1, self_signed=True)
    cluster.apply(bootstrap=JOIN, backup={"s3": cluster.s3()}).wait_for("Synchronized", "False", "AwaitingCutover")
    with traffic(cluster):
        assert [name for name, member in membership(old).items() if not member.isLearner] == ["old-0"]
        assert cluster.finished("backup", "joined")["lastName"]
        cluster.request("cutover", "yes").settled()
    assert sorted(membership(cluster)) == ["main-0", "main-1", "main-2"]


@long
def test_tls_is_turned_on_and_off_while_clients_move(cluster, steps):
    cluster.apply(security=WITHOUT_TLS, backup={"s3": cluster.s3(), "continuous": {"interval": "1s"}}).settled()
    tls, secure = cluster.lock(pki.authority("ca"))["tls"], cluster.access
    cluster.access, ids = Access(), cluster.member_ids()

    def peer_schemes():
        return {url.partition(":")[0] for member in membership(cluster).values() for url in member.peerURLs}

    with traffic(cluster) as clients, steps(cluster, "PeerTLSChange", "SetPeerURLs", "Restart"):
        cluster.patch(security={"tls": tls | {"allowPlaintext": True}}).settled()
        cluster.access = secure
        clients.move_to(cluster)
        assert peer_schemes() == {"https"}
        cluster.patch(security=None)
        wait(lambda: None in flags(cluster, "cert-file"))
        cluster.access = Access()
        clients.move_to(cluster)
        cluster.settled()
    assert (peer_schemes(), flags(cluster, "peer-cert-file"), cluster.member_ids()) == ({"http"}, {None}, ids)
    assert not cluster.status["record"].get("tls") and "ChangeLogGap" not in dict(cluster.events())
    revision = cluster.put("last")
    wait(lambda: cluster.request("backup", "last").status["backup"].get("lastRevision", 0) >= revision)


@long
def test_tls_and_a_login_by_certificate_can_be_asked_for_at_once(cluster):
    cluster.apply(replicas=1, security=WITHOUT_TLS).settled().put("kept")
    cluster.patch(security=cluster.lock(pki.authority("ca"))).settled()
    assert "kept" in cluster.keys() and cluster.status["record"]["auth"]
    with (
        sync_channel(cluster.endpoint().__class__(cluster.endpoint().address)) as channel,
        pytest.raises(grpc.RpcError),
    ):
        rpc.KVStub(channel).Range(rpc.RangeRequest(key=b"kept"), timeout=2)

    cluster.patch(security={"rootPasswordSecret": cluster.secret("root", password="new")})
    wait(lambda: "PasswordChanged" in dict(cluster.events()))
    client = {key: base64.b64decode(text).decode() for key, text in cluster.get("Secret", "client")["data"].items()}
    cluster.patch(paused=True, security={"tls": None}).kubectl("delete", "secret", "client")
    cluster.patch(paused=None).wait_for("Synchronized", "False", "BadCertificate", "so put it back")
    cluster.secret("client", **client)
    cluster.settled().access = Access(password="new")
    assert "kept" in cluster.keys()


def test_a_kubeadm_control_plane_gets_point_in_time_recovery(namespace, steps, tmp_path):
    etcd, cluster = sources.Kubeadm(namespace), EtcdCluster(namespace, "control-plane")
    spec = yaml.safe_load((CHECKOUT / "deploy/examples/kubeadm.yaml").read_text())["spec"]
    spec["external"]["port"], run = etcd.port, lambda *words, **more: plugin("-n", namespace, *words, **more)
    spec["backup"] = {"s3": cluster.s3(), "continuous": {"interval": "1s"}, "drill": {"schedule": "* * * * *"}}
    spec["jobPodTemplate"], before = {}, versions(namespace)
    with traffic(etcd), steps(cluster, "Unmanaged", "BackedUp", "KeyRestoreRequested", "Defragmented"):
        cluster.apply(**spec | {"security": {}}).wait_for("Ready", "Unknown", "Unreachable")
        cluster.apply(**spec).wait_for("BackupReady")
        wait(lambda: cluster.status["backup"].get("recoverableFrom"))
        assert [(member["name"], member["role"]) for member in cluster.status["members"]] == [(etcd.name, "Leader")]
        good, _ = etcd.put("/registry/pods/a"), etcd.delete("/registry/pods/a")
        run("restore", "control-plane", f"rev:{good}", "--prefix=/registry/pods/", "--yes")
        assert "/registry/pods/a" in etcd.keys()
        run("defrag", "control-plane")
    assert "kubectl etcd export" in cluster.finished("restore", "latest")["message"]
    run("export", "control-plane", f"rev:{good}", "-o", tmp_path / "point.db")
    assert plugin_json("-n", namespace, "usage", "control-plane", "--prefix=/registry/")["keys"] == 1
    assert "etcd-control-plane" not in run("ctl", "control-plane", "--", "get", "started").stderr
    assert plugin_json("-n", namespace, "list")["items"][0]["health"] == "Healthy"
    cluster.wait_for("BackupVerified")
    wait(lambda: versions(namespace) == before)


@long
def test_an_external_etcd_is_defragmented_in_turns_and_reported_truly(cluster, new_namespace):
    old = sources.plain(cluster.namespace)
    stranger = EtcdCluster(new_namespace()).apply(external=JOIN["join"])
    same_name = EtcdCluster(cluster.namespace, "old").apply(external=JOIN["join"], backup={"s3": cluster.s3()})
    stranger.wait_for("Ready", "False", "NoQuorum", "matches no Pod in this namespace")
    same_name.wait_for("AllMembersReady")
    with traffic(old):
        same_name.finished("defrag", "now")
    assert all(name in same_name.condition("DefragReady")["message"] for name in old.pods())
    first, lineage = same_name.finished("backup", "first")["lastName"], same_name.status["record"]["lineage"]
    old.kubectl("scale", "statefulset/old", "--replicas=2")
    same_name.wait_for("AllMembersReady", "False", message="old-2")
    same_name.kubectl("delete", "etcdcluster", "old")
    same_name.apply(external=JOIN["join"], backup={"s3": cluster.s3()}).wait_for("BackupReady")
    assert same_name.status["record"]["lineage"] == lineage
    assert first in [backup["name"] for backup in backups(same_name)]
    old.kubectl("scale", "statefulset/old", "--replicas=1")
    same_name.wait_for("Ready", "False", "NoQuorum")
