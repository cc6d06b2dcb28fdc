"""From the spec as people type it to the desired state, flags and objects."""

import pytest

from common.api.cluster import Cluster
from common.api.record import Record
from common.errors import SpecError
from common.etcd.versions import Version, image_version, required_versions
from common.kube.credentials import Credentials
from common.system import CLOCK
from controllers.cluster.observe.spec import read_spec
from controllers.cluster.resources.budget import budget
from controllers.cluster.resources.flags import arguments
from controllers.cluster.resources.pod import pod_template
from controllers.cluster.resources.services import client_service
from controllers.cluster.resources.stateful_set import stateful_set
from controllers.runtime.settings import Settings

RECORD = Record(version="v3.6.18", image="etcd:v3.6.18", volume_size="8Gi", size=3)


def cluster(**spec):
    return Cluster({"metadata": {"name": "main", "namespace": "ns", "uid": "1"}, "spec": spec})


def desired(**spec):
    return read_spec(cluster(**spec), Credentials(), Settings("me", "agent"), CLOCK.now())


def nested(levels):
    """Lists count too."""
    return {"a": [nested(levels - 2)]} if levels > 2 else {"a": []} if levels == 2 else {}


def etcd(**container):
    return {"spec": {"containers": [{"name": "etcd", **container}]}}


@pytest.mark.parametrize(
    ("image", "version"),
    [
        ("quay.io/coreos/etcd:v3.5.12", (3, 5, 12)),
        ("registry.example:5000/etcd:3.5.21-0", (3, 5, 21)),
        (f"etcd:v3.6.4@sha256:{'0' * 64}", (3, 6, 4)),
        (f"etcd@sha256:{'0' * 64}", None),
        ("registry.example:5000/etcd", None),
        ("etcd:latest", None),
    ],
)
def test_the_version_in_an_image(image, version):
    assert image_version(image) == version


@pytest.mark.parametrize(
    ("running", "wanted", "stops"),
    [
        ("3.5.12", "3.5.37", 0),
        ("3.5.31", "3.6.18", 1),
        ("3.5.32", "3.6.18", 0),
        ("3.5.37", "3.7.5", 1),
        ("3.5.12", "3.7.5", 2),
        ("3.6.10", "3.7.5", 1),
        ("3.7.5", "3.6.0", 0),
        ("3.7.5", "3.5.37", 1),
    ],
)
def test_the_path_between_versions(running, wanted, stops):
    assert len(required_versions(Version.parse(running), Version.parse(wanted))) == stops


def test_an_image_in_the_pod_template_wins_and_restarts_nobody_by_itself():
    found = desired(image="etcd:v3.5.37", podTemplate=etcd(image="mine:v3.6.18"))
    assert (found.image, str(found.version)) == ("mine:v3.6.18", "v3.6.18")
    assert found.config == desired(podTemplate=etcd(image="mine:v3.7.5")).config


def test_only_what_needs_a_restart_changes_the_config():
    assert (
        desired().config
        == desired(replicas=5, labels={"a": "b"}, podTemplate={"metadata": {"labels": {"c": "d"}}}).config
    )
    assert (
        desired(options={"--max-txn-ops": 256}).config
        == desired(options={"max-txn-ops": "256"}).config
        != desired().config
    )


def test_what_is_just_within_the_limits_is_taken():
    options = {"heartbeat-interval": 200, "log-level": "WARN", "max-txn-ops": "$(OPS)", "enable-pprof": None}
    assert desired(options=options, jobPodTemplate={"spec": nested(50)}).config != desired().config


def test_the_pod_template_wins_over_resources():
    resources = {"requests": {"cpu": 0.5, "memory": "1Gi"}, "limits": {"memory": "4Gi"}}
    spec = {"resources": resources, "podTemplate": etcd(resources={"requests": {"memory": "2Gi"}})}
    pod = pod_template(cluster(**spec), RECORD, Credentials())["spec"]
    wanted = {"requests": {"cpu": 0.5, "memory": "2Gi"}, "limits": {"memory": "4Gi"}}
    assert pod["containers"][0]["resources"] == pod["initContainers"][0]["resources"] == wanted
    assert desired(resources=resources).config != desired().config == desired(resources={"limits": {}}).config


def test_options_as_people_type_them():
    options = {"--max-txn-ops": 256, "enable-pprof": True, "debug": "", "quota-backend-bytes": "1Gi", "max-wals": 1e1}
    flags = arguments(cluster(options=options | {"feature-gates": "CompactHashCheck=false"}), RECORD)
    wanted = {
        "--max-txn-ops=256",
        "--enable-pprof=true",
        "--debug",
        "--quota-backend-bytes=1073741824",
        "--max-wals=10",
    }
    assert wanted <= set(flags) and flags[-1] == "--debug"
    assert next(flag for flag in flags if flag.startswith("--feature-gates")).endswith(",CompactHashCheck=false")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"options": {"force-new-cluster": True}}, "operator owns"),
        ({"options": {"--initial-cluster-state": "new"}}, "operator owns"),
        ({"options": {"auto-compaction-mode": "revision"}}, "nothing is compacted"),
        ({"options": {"log level": "debug"}}, "not the name of a flag"),
        ({"options": {"max-wals": 1, "--max-wals": 2}}, "given twice"),
        ({"options": {"quota-backend-bytes": "10GB"}}, "not a size"),
        ({"options": {"experimental-x": 1}, "version": "3.7.5"}, "etcd 3.7 has no such flag. Remove it"),
        ({"options": {"experimental-memory-mlock": True}, "version": "3.7.5"}, "Did you mean memory-mlock"),
        ({"options": {"max-txn-opps": 1}}, "Did you mean max-txn-ops"),
        ({"options": {"election-timeout": "2s"}}, "a whole number without a unit here, and not '2s'"),
        ({"options": {"auto-compaction-retention": "1d"}}, "a duration such as 30m"),
        ({"options": {"enable-pprof": "yes"}}, "true or false"),
        ({"options": {"cors": None}}, "needs a value"),
        ({"options": {"heartbeat-interval": 500}}, "five times the heartbeat-interval"),
        ({"jobPodTemplate": {"spec": nested(51)}}, "jobPodTemplate: a template is nested more than 50 levels"),
        ({"version": "v3.5.10"}, "not supported"),
        ({"storage": {"size": 10}}, "too small"),
        ({"storage": {"volumeClaimTemplate": {"spec": {"resources": {"requests": {"storage": "1GB"}}}}}}, "not a size"),
        ({"podTemplate": {"spec": {"containers": "etcd"}}}, "must be a list"),
    ],
)
def test_a_wrong_spec_is_refused_with_its_cause(spec, message):
    with pytest.raises(SpecError, match=message):
        desired(**spec)


@pytest.mark.parametrize(
    "template",
    [
        etcd(env=[{"name": "ETCD_SNAPSHOT_COUNT", "value": "1"}]),
        etcd(args=["--force-new-cluster"]),
        etcd(env=[{"name": "ETCD_FORCE_NEW_CLUSTER", "value": "true"}]),
        etcd(volumeMounts=[{"mountPath": "/var/run/etcd", "name": "other"}]),
        {"spec": {"initContainers": [{"name": "gate", "$patch": "delete"}]}},
        {"spec": {"volumes": [{"name": "data", "emptyDir": {}}]}},
    ],
)
def test_a_pod_template_cannot_take_the_guards_away(template):
    with pytest.raises(SpecError, match=r"spec\.podTemplate"):
        pod_template(cluster(podTemplate=template), RECORD, Credentials())


def test_a_pod_template_merges_by_key():
    template = etcd(env=[{"name": "GOGC", "value": "50"}], resources={"limits": {"memory": "128Mi"}})
    template["spec"]["containers"].append({"name": "sidecar", "image": "other"})
    template["spec"] |= {"securityContext": {"runAsUser": None}, "topologySpreadConstraints": [{"$patch": "replace"}]}
    spec = pod_template(cluster(podTemplate=template), RECORD, Credentials())["spec"]

    main, sidecar = spec["containers"]
    assert [variable["name"] for variable in main["env"]] == ["POD_NAME", "PEERS", "SETTLED", "GOGC"]
    assert main["resources"] == {"requests": {"cpu": "50m"}, "limits": {"memory": "128Mi"}}
    assert (sidecar["image"], spec["topologySpreadConstraints"]) == ("other", [])
    assert "runAsUser" not in spec["securityContext"] and spec["securityContext"]["runAsNonRoot"]


def test_a_service_template_merges_ports_by_number():
    service = client_service(
        cluster(serviceTemplate={"spec": {"ports": [{"port": 2379, "nodePort": 30000}]}}), Record()
    )
    assert [(port["name"], port.get("nodePort")) for port in service["spec"]["ports"]] == [
        ("client", 30000),
        ("metrics", None),
    ]


def test_the_long_form_of_storage():
    long_form = {
        "storageClassName": "slow",
        "accessModes": ["ReadWriteOncePod"],
        "resources": {"requests": {"storage": "4Gi"}},
    }
    declared = cluster(storage={"volumeClaimTemplate": {"spec": long_form}})
    assert (declared.spec.storage_class, declared.spec.storage_size()) == ("slow", "4Gi")
    record = RECORD.model_copy(update={"storage_class": "slow", "volume_size": "4Gi"})
    assert stateful_set(declared, record, Credentials())["spec"]["volumeClaimTemplates"][0]["spec"] == long_form


@pytest.mark.parametrize(("size", "available"), [(1, 1), (2, 2), (3, 2), (4, 3), (5, 3)])
def test_the_budget_is_the_quorum(size, available):
    found = budget(cluster(), RECORD.model_copy(update={"size": size}))
    assert found["spec"]["minAvailable"] == available


def test_null_containers_from_the_aenix_webhook_mean_none():
    template = {"spec": {"containers": None}}
    assert pod_template(cluster(podTemplate=template), RECORD, Credentials()) == pod_template(
        cluster(), RECORD, Credentials()
    )
    assert desired(podTemplate=template).config == desired().config


@pytest.mark.parametrize(
    ("listed", "order"), [("a b", "a b gate"), ("b gate a", "b gate a"), ("gate a", "gate a"), ("", "gate")]
)
def test_init_containers_run_in_the_order_of_the_template(listed, order):
    template = {"spec": {"initContainers": [{"name": name} for name in listed.split()]}}
    spec = pod_template(cluster(podTemplate=template), RECORD, Credentials())["spec"]
    assert [container["name"] for container in spec["initContainers"]] == order.split()


@pytest.mark.parametrize(
    ("size", "template", "limits"),
    [
        ("1Gi", {}, {"--snapshot-count=170", "--max-wals=2"}),
        ("1Gi", etcd(env=[{"name": "ETCD_MAX_WALS", "value": "3"}]), {"--snapshot-count=170"}),
        ("8Gi", {}, {"--snapshot-count=1365"}),
        ("59Gi", {}, {"--snapshot-count=10000"}),
    ],
)
def test_the_write_ahead_log_is_bounded_by_the_volume(size, template, limits):
    flags = arguments(cluster(podTemplate=template), RECORD.model_copy(update={"volume_size": size}))
    assert {flag for flag in flags if flag.startswith(("--snapshot-count", "--max-wals"))} == limits


@pytest.mark.parametrize(
    ("tls", "urls"),
    [
        ({"serverSecret": "server"}, "https://0.0.0.0:2379"),
        ({"serverSecret": "server", "allowPlaintext": True}, "http://0.0.0.0:2379,https://0.0.0.0:2379"),
        ({"allowPlaintext": True}, "http://0.0.0.0:2379"),
    ],
)
def test_a_member_with_tls_serves_plaintext_only_if_the_spec_allows_it(tls, urls):
    assert f"--listen-client-urls={urls}" in arguments(cluster(security={"tls": tls}), RECORD)
