"""The CRD on a real API server: what it takes, what it refuses, and that the examples are among the former."""

import json

import pytest
import yaml

from common.api.cluster import Cluster
from common.api.crd import crd, crd_yaml
from common.api.names import API_VERSION
from common.api.record import Record
from common.cron import parse_schedule
from common.kube.credentials import Credentials
from common.kube.errors import KubeError
from common.system import CLOCK
from controllers.cluster.observe.spec import read_spec
from controllers.cluster.resources.budget import budget
from controllers.cluster.resources.services import client_service, headless_service
from controllers.cluster.resources.stateful_set import stateful_set
from controllers.runtime.settings import Settings
from sandbox import reference
from sandbox.cache import CHECKOUT
from tests.support.apiserver import api_server
from tests.support.waiting import eventually

SCHEMA = crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
FILES = sorted([*CHECKOUT.glob("deploy/examples/*.yaml"), *CHECKOUT.glob("tests/fixtures/**/*.yaml")])
SERVICE_NAME = "a Service's name has at most 63 lower-case letters, digits and inner dashes"
SCHEDULE = (
    "a schedule is five cron fields (minute 0-59, hour 0-23, day 1-31, month 1-12 or jan, weekday 0-7 or sun),"
    " or a name such as @hourly"
)
PODS = {"podSelector": {"app": "old"}}
EXTERNAL = {"external": PODS}
EMPTY_DIR = {"storage": {"emptyDir": {}}}
# Kinds that this API server does not know: each one's version and required fields.
THEIRS = {
    "Issuer": ("cert-manager.io/v1", set()),
    "Certificate": ("cert-manager.io/v1", {"secretName", "issuerRef"}),
    "VerticalPodAutoscaler": ("autoscaling.k8s.io/v1", {"targetRef"}),
}


def tls(**secrets):
    return {"security": {"tls": secrets}}


def auth(**secrets):
    return {"security": {"enableAuth": True, "tls": secrets}}


def users(*listed):
    return {"security": {"enableAuth": True, "rootPasswordSecret": "root", "users": listed}}


def headless(name):
    return {"headlessServiceTemplate": {"metadata": {"name": name}}}


NEW = [
    ({"replicas": -1}, "spec.replicas in body should be greater than or equal to 0"),
    ({"replicas": 10}, "spec.replicas in body should be less than or equal to 9"),
    ({"replicas": "3"}, "spec.replicas in body must be of type integer"),
    ({"name": "a" * 53}, "metadata.name is too long for its StatefulSet: 52 characters at most"),
    ({"name": "1st"}, "metadata.name also names a Service: it must start with a letter and have no dots"),
    ({"name": "a.b"}, "have no dots"),
    *(
        ({f"{kind}Template": {"metadata": {"name": name}}}, message)
        for kind, names, message in (
            ("service", ("My_Service", "a/b", "a" * 64), SERVICE_NAME),
            ("headlessService", ("a.b",), SERVICE_NAME),
            ("podDisruptionBudget", ("../../x", "..", "a%2Fb"), "a name cannot contain / or %, or be . or .."),
        )
        for name in names
    ),
    ({"version": "3.6"}, "spec.version"),
    ({"version": "latest"}, "spec.version"),
    ({"replicas": 0} | EMPTY_DIR, "replicas: 0 would lose the data of an emptyDir cluster"),
    ({"replicas": 0, "persistent": False}, "replicas: 0 would lose"),
    ({"storage": {"emptyDir": {}, "persistence": True}}, "storage.emptyDir contradicts storage.persistence: true"),
    ({"persistent": False, "storage": {"persistence": True}}, "persistent contradicts storage.persistence"),
    ({"storage": {"class": "a", "storageClass": "b"}}, "storage.class contradicts storage.storageClass"),
    ({"storage": {"size": "10GB"}}, "must be a size such as 10Gi or 500M"),
    ({"storage": {"size": "8Gi", "maxSize": "32Mi"}}, "storage.maxSize is smaller than storage.size"),
    ({"storage": {"emptyDir": {}, "maxSize": "32Gi"}}, "storage.maxSize needs PVCs: an emptyDir cannot grow"),
    *(({"defrag": {"schedule": text}}, SCHEDULE) for text in ("every hour", "0 24 * * *", "* * * *", "@every 1h")),
    *(({"defrag": {"schedule": f"0 3 {date}"}}, SCHEDULE) for date in ("32 * *", "* 13 *", "* * 8", "* * sunday")),
    ({"maintenance": {"schedule": "60 * * * *", "duration": "1h"}}, SCHEDULE),
    ({"backup": {"s3": {"bucket": "b"}, "drill": {"schedule": "weekly"}}}, SCHEDULE),
    ({"defrag": {"timeZone": "Europe/Berln"}}, "a time zone is a name such as Europe/Berlin or UTC"),
    ({"storage": {"size": -1}}, "spec.storage.size"),
    ({"storage": {"whenDeleted": "Keep"}}, 'supported values: "Retain", "Delete"'),
    ({"defrag": {"minReclaim": "32 MB"}}, "spec.defrag.minReclaim"),
    ({"recovery": {"replaceAfter": "30"}}, "must be a duration such as 30s, 10m or 1h30m"),
    ({"backup": {}}, "give either s3 or azure"),
    ({"backup": {"s3": {"bucket": "b"}, "copies": [{"name": "west"}]}}, "give either s3 or azure"),
    ({"backup": {"s3": {"bucket": "b"}, "copies": [{"name": "w", "s3": {"bucket": "c"}}] * 2}}, "Duplicate value"),
    ({"backup": {"s3": {"bucket": ""}}}, "spec.backup.s3.bucket"),
    ({"backup": {"s3": {"bucket": "b"}, "retention": {"keepLast": -1}}}, "keepLast"),
    (auth(enabled=False), "enableAuth needs rootPasswordSecret or tls.clientSecret"),
    (auth(serverSecret="a"), "enableAuth needs rootPasswordSecret or tls.clientSecret"),
    (EXTERNAL | auth(), "with external, enableAuth needs rootPasswordSecret or tls.clientSecret"),
    (tls(caSecret="a", issuerRef={"name": "a"}), "tls.caSecret excludes tls.issuerRef"),
    (tls(issuerRef={"name": ""}), "spec.security.tls.issuerRef.name"),
    (tls(extraNames=["a"] * 65), "spec.security.tls.extraNames"),
    (tls(enabled=False, clientTrustedCASecret="a"), "tls.clientTrustedCASecret needs tls.clientSecret"),
    ({"security": {"users": [{"name": "a"}]}}, "users needs enableAuth"),
    (users({"name": "a"}, {"name": "a"}), "Duplicate value"),
    *(
        (
            users({"name": "a", "permissions": [{"access": "Read"} | keys]}),
            "give either a prefix or a key, and not empty",
        )
        for keys in ({}, {"prefix": ""}, {"prefix": "a", "key": "b"})
    ),
    (tls(enabled=False, peerTrustedCASecret="a"), "tls.peerTrustedCASecret needs tls.peerSecret"),
    (tls(serverSecret="a", clientTrustedCASecret="a"), "tls.clientTrustedCASecret needs tls.clientSecret"),
    (tls(clientSecret="a"), "tls.clientSecret needs tls.serverSecret"),
    ({"bootstrap": {"restore": {}, "join": PODS}}, "give either restore or join"),
    ({"bootstrap": {"restore": {}, "empty": True}}, "empty excludes restore and join; remove it"),
    ({"external": {"podSelector": {}}}, "spec.external.podSelector"),
    (EXTERNAL | {"bootstrap": {"join": PODS}}, "external excludes bootstrap"),
    ({"standby": True}, "standby needs backup, and excludes external"),
    (
        EXTERNAL | users({"name": "a"}),
        "external excludes security.users: the operator changes no user of an etcd that it does not run",
    ),
]
CHANGES = [
    ({}, EMPTY_DIR, "storage.persistence is immutable"),
    ({"persistent": False}, {"persistent": None}, "storage.persistence is immutable"),
    (EMPTY_DIR, {"storage": None}, "storage.persistence is immutable"),
    ({}, headless("a"), "headlessServiceTemplate.metadata.name is immutable"),
    (headless("a"), headless("b"), "is immutable"),
    (headless("a"), {"headlessServiceTemplate": None}, "is immutable"),
    (auth(), tls(enabled=False), "enableAuth needs rootPasswordSecret or tls.clientSecret"),
    ({}, EXTERNAL, "external cannot be added or removed; use another EtcdCluster"),
    (EXTERNAL, {"external": None}, "external cannot be added or removed"),
]


@pytest.mark.parametrize(("spec", "message"), NEW)
async def test_a_wrong_cluster_is_refused(create_cluster, spec, message):
    with pytest.raises(KubeError) as refusal:
        await create_cluster(**spec)
    assert message in str(refusal.value)


@pytest.mark.parametrize(("before", "change", "message"), CHANGES)
async def test_a_change_that_cannot_work_is_refused(kube, create_cluster, before, change, message):
    cluster = await create_cluster(**before)
    with pytest.raises(KubeError) as refusal:
        await kube.patch(cluster.raw, {"spec": change})
    assert message in str(refusal.value)


def test_every_rule_has_a_case_above():
    assert set(reference.refusals(SCHEMA)) <= {case[-1] for case in NEW + CHANGES}


@pytest.mark.parametrize(
    ("before", "change"),
    [
        ({"name": "a" * 52}, {"replicas": 0}),
        ({}, tls(peerSecret="a", serverSecret="a", clientSecret="a")),
        (tls(peerSecret="a", serverSecret="a", clientSecret="a"), {"security": None}),
        (EXTERNAL, tls(clientSecret="a")),
        (EXTERNAL, auth(clientSecret="a")),
        ({}, auth()),
        ({}, {"storage": {"size": 2**30, "maxSize": "1Gi"}, "resources": {"requests": {"cpu": 0.5}}}),
        ({}, auth(peerSecret="a")),
        ({}, tls(peerTrustedCASecret="a", clientTrustedCASecret="a")),
        ({}, tls(caSecret="a", extraNames=["etcd.example.com", "10.0.0.1"])),
        (tls(caSecret="a"), tls(caSecret=None, issuerRef={"name": "a"})),
        (tls(enabled=False), tls(enabled=True, allowPlaintext=True)),
        (
            auth(serverSecret="a", clientSecret="a"),
            {"security": {"rootPasswordSecret": "a", "tls": {"clientSecret": None}}},
        ),
        ({"bootstrap": {"join": PODS}} | EMPTY_DIR, {"replicas": 0}),
        ({"persistent": False}, {"persistent": None, "storage": {"persistence": False}}),
        ({"storage": {"class": "a"}}, {"storage": {"storageClass": "a", "size": 2**30}}),
        (headless(""), {"headlessServiceTemplate": None, "version": " 3.6.14 "}),
        (tls(peerSecret="a", serverSecret="a"), tls(peerSecret="b", serverSecret="b", clientSecret="b")),
    ],
)
async def test_a_change_that_can_work_is_taken(kube, create_cluster, before, change):
    cluster = await create_cluster(**before)
    assert Cluster(await kube.patch(cluster.raw, {"spec": change})).spec != cluster.spec


async def test_every_schedule_that_the_operator_reads_is_taken(kube, create_cluster):
    cluster = await create_cluster()
    texts = (
        "@Daily",
        " */5 09-17 ? JAN mon\n",
        "CRON_TZ=Asia/Tokyo 0,30 23 L * *",
        "5/90 0 * * 5#2",
        "TZ= @weekly",
    )
    for text, zone in zip(texts, ("", " Europe/Kyiv ", "UTC", "Etc/GMT+5", "UTC"), strict=True):
        assert parse_schedule(text, zone, "spec")
        await kube.patch(cluster.raw, {"spec": {"defrag": {"schedule": text, "timeZone": zone}}})


@pytest.mark.long
def test_a_wrong_schedule_that_is_stored_already_holds_up_no_write(tmp_path):
    lenient = crd()
    spec = lenient["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    spec["properties"]["defrag"]["properties"]["schedule"] = {"type": "string"}

    def is_taken(name, *flags):
        body = {"apiVersion": API_VERSION, "kind": "EtcdCluster", "metadata": {"name": name}}
        text = json.dumps(body | {"spec": {"defrag": {"schedule": "every hour"}}})
        return not server.kubectl("create", "-f-", *flags, input=text, check=False).returncode

    with api_server(tmp_path) as server:
        server.kubectl("apply", "--server-side", "--force-conflicts", "-f-", input=json.dumps(lenient))
        eventually(lambda: is_taken("main"))
        server.kubectl("apply", "--server-side", "--force-conflicts", "-f-", input=crd_yaml())
        eventually(lambda: not is_taken("other", "--dry-run=server"))
        server.kubectl("patch", "ec/main", "--type=merge", "--subresource=status", '-p={"status": {"ready": true}}')
        server.kubectl("scale", "ec/main", "--replicas=5")


async def test_a_cluster_that_no_controller_has_seen_is_behind_its_spec(create_cluster):
    cluster = await create_cluster()
    assert cluster.is_new and cluster.status.observed_generation == -1


async def test_scale_is_bound_by_the_same_rules(apiserver, namespace, create_cluster):
    await create_cluster(**EMPTY_DIR)

    def scale(replicas):
        return apiserver.kubectl("-n", namespace, "scale", "ec/main", f"--replicas={replicas}", check=False).stderr

    assert "would lose the data" in scale(0)
    assert "less than or equal to 9" in scale(10)
    assert scale(5) == ""


def test_a_cluster_needs_no_spec_and_a_mistyped_field_is_named(apiserver):
    def create(more):
        text = f"{{apiVersion: etcd.aenix.io/v1alpha1, kind: EtcdCluster, metadata: {{name: a}}, {more}}}"
        return apiserver.kubectl("create", "--dry-run=server", "-ojson", "-f-", input=f"---\n{text}", check=False)

    assert json.loads(create("").stdout)["spec"]["replicas"] == 3
    assert 'unknown field "spec.replica"' in create("spec: {replica: 1}").stderr


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_a_manifest_is_taken_and_so_is_all_that_is_made_of_it(apiserver, file):
    def taken(*items):
        body = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        return json.loads(apiserver.kubectl("create", "--dry-run=server", "-ojson", "-f-", input=body).stdout)

    for item in yaml.safe_load_all(file.read_text()):
        if item["kind"] in THEIRS:
            assert set(item) == {"apiVersion", "kind", "metadata", "spec"}
            assert item["apiVersion"] == THEIRS[item["kind"]][0] and THEIRS[item["kind"]][1] <= set(item["spec"])
            continue
        stored = taken(item)
        if item["kind"] == "EtcdCluster":
            cluster = Cluster(stored)
            desired = read_spec(cluster, Credentials(), Settings("me", "agent"), CLOCK.now())
            record = Record(version=str(desired.version or "v3.6.18"), image="etcd", gate_image="agent", size=3)
            record = record.model_copy(update={"volume_size": desired.volume_size})
            made = [stateful_set(cluster, record, Credentials()), budget(cluster, record)]
            for child in (*made, client_service(cluster, record), headless_service(cluster)):
                assert taken(child)["kind"] == child["kind"]
            for part in filter(None, (cluster.spec.backup, cluster.spec.defrag)):
                assert not part.schedule or parse_schedule(part.schedule, part.time_zone, "spec")


def test_the_plain_manifests_are_taken(apiserver):
    install = f"--filename={CHECKOUT}/deploy/install.yaml"
    done = apiserver.kubectl("apply", install)
    assert done.stdout.count("deployment.apps/") == 3
    assert not done.stderr  # where Pod Security would warn


def test_every_field_has_a_description():
    bare = [path for path, field, _ in reference.fields(SCHEMA, "") if not field.get("description")]
    assert bare == [".metadata"]  # Kubernetes describes that one itself


def test_the_generated_files_are_current():
    assert (CHECKOUT / "crds/etcdclusters.yaml").read_text() == crd_yaml(), "run `make generate`"
    assert reference.FILE.read_text() == reference.render(), "run `make generate`"


def test_an_example_starts_empty_only_if_its_own_folder_has_no_backup():
    examples = (item for file in FILES if "examples" in file.parts for item in yaml.safe_load_all(file.read_text()))
    sources = [source for item in examples if (source := item.get("spec", {}).get("bootstrap", {}).get("restore"))]
    lenient = [source for source in sources if source.get("ifMissing") == "Empty"]
    assert lenient == [{"point": "latest", "ifMissing": "Empty"}]
