"""The plugin reads a stored object as Kubernetes does."""

import base64
import json
from pathlib import Path

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from cli.plugin.kubernetes.objects import FIELDS, PROTOBUF, decode
from sandbox import schemas
from tests.support import pki
from tests.support.apiserver import api_server
from tests.support.etcd import etcd_cluster

pytestmark = pytest.mark.long
EVERYTHING = "--runtime-config=api/all=true --feature-gates=AllAlpha=true,AllBeta=true,CBORServingAndStorage=false"
NOT_STORED = {"ComponentStatus"}


def samples():
    bodies = yaml.safe_load((Path(__file__).with_name("every-kind.yaml")).read_text())
    key = Ed25519PrivateKey.generate()
    request = x509.CertificateSigningRequestBuilder(x509.Name.from_rfc4514_string("CN=one")).sign(key, None)
    public = key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    bodies["CertificateSigningRequest"]["spec"]["request"] = encoded(request.public_bytes(Encoding.PEM))
    bodies["ClusterTrustBundle"]["spec"]["trustBundle"] = pki.authority("one").crt
    bodies["PodCertificateRequest"]["spec"] |= {
        "pkixPublicKey": encoded(public),
        "proofOfPossession": encoded(key.sign(b"pod")),
    }
    return bodies


def encoded(data):
    return base64.b64encode(data).decode()


def without_nulls(value):
    if isinstance(value, dict):
        return {name: without_nulls(part) for name, part in value.items() if part is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def listable(server):
    """The version, the kind and the path of every resource, in every version."""
    groups = json.loads(server.kubectl("get", "--raw=/apis").stdout)["groups"]
    for version in ["v1", *(version["groupVersion"] for group in groups for version in group["versions"])]:
        root = "/api/v1" if version == "v1" else f"/apis/{version}"
        for resource in json.loads(server.kubectl("get", f"--raw={root}").stdout)["resources"]:
            if "list" in resource["verbs"] and resource["kind"] not in NOT_STORED:
                yield version, resource["kind"], f"{root}/{resource['name']}"


def test_every_built_in_kind_is_what_a_real_api_server_answers(tmp_path):
    with (
        etcd_cluster(tmp_path / "etcd") as (member,),
        api_server(tmp_path, f"http://{member.address}", EVERYTHING) as server,
    ):
        resources = list(listable(server))
        preferred = {kind: version for version, kind, _ in reversed(resources)}
        items = [
            {"apiVersion": preferred[kind], "kind": kind, "metadata": {"name": "one"}} | body
            for kind, body in samples().items()
            if kind in preferred
        ]
        manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        server.kubectl("create", "--filename=-", input=manifest)
        # The API fills in some defaults only as it reads, and the next write stores them.
        server.kubectl("label", "--filename=-", "written=twice", input=manifest)
        answers = {}
        for version, kind, path in resources:
            for item in json.loads(server.kubectl("get", f"--raw={path}").stdout)["items"]:
                revision = int(item["metadata"].pop("resourceVersion"))
                answers[version, revision] = item | {"apiVersion": version, "kind": kind}
        compared = set()
        for version, revision in answers:
            answer = answers[version, revision]
            (stored,) = (kv.value for kv in member.contents(revision) if kv.mod_revision == revision)
            body = decode(stored)
            if not stored.startswith(PROTOBUF):  # in a version that may no longer be served
                assert body == json.loads(stored)
                compared.add(body["kind"])
            elif body["apiVersion"] == version:
                assert without_nulls(body) == without_nulls(answer)
                compared.add(body["kind"])
    assert compared == set(preferred) and len(compared) > 50


@pytest.mark.parametrize("release", schemas.RELEASES)
def test_every_field_is_what_kubernetes_own_test_data_says(release):
    """The module k8s.io/api has each kind with all its fields set, both as protobuf and as JSON."""
    compared = 0
    for file in schemas.downloaded("k8s.io/api", release).glob("testdata/HEAD/*.pb"):
        wanted = json.loads(file.with_suffix(".json").read_bytes())
        if "name" in wanted.get("metadata", {}):
            assert without_nulls(decode(file.read_bytes())) == without_nulls(wanted), file.name
            compared += 1
    assert compared > 100


def test_the_table_is_what_make_generate_writes():
    assert FIELDS.read_text() == schemas.render()
