"""The command that `kubectl etcd changes` suggests, for what a real API server writes to a real etcd."""

import json
import shlex
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock, patch

import pytest
from aetcd import rpc

from backup.catalog.location import Location
from cli.plugin import changes
from cli.plugin.arguments import Target
from cli.plugin.session import Session
from common.api.key_request import KeyRequest
from common.system import CLOCK
from tests.support.apiserver import api_server
from tests.support.catalogs import backup, location
from tests.support.etcd import etcd_cluster
from tests.support.plugin import plugin
from tests.unit.cli.plugin.test_stories import cluster


@pytest.fixture(scope="module")
def tenant(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tenant")
    with (
        etcd_cluster(directory / "etcd") as (member,),
        api_server(directory, f"http://{member.address}", "--etcd-prefix=/tenant") as server,
    ):
        yield SimpleNamespace(member=member, kubectl=server.kubectl)


@pytest.fixture
def suggest(tenant, capsys):
    """What `changes` says of the writes since the test began."""
    start = tenant.member.revision() + 1
    spec = {"backup": {"s3": {"bucket": "b"}, "continuous": {}}}

    def log(needles):
        last = tenant.member.put(b"/end")
        watch = rpc.WatchCreateRequest(key=b"\0", range_end=b"\0", start_revision=start)
        stream = rpc.WatchStub(tenant.member.channel).Watch(iter([rpc.WatchRequest(create_request=watch)]), timeout=30)
        moment = CLOCK.now()
        for reply in stream:
            for event in reply.events:
                if event.kv.mod_revision == last:
                    stream.cancel()
                    return
                if any(needle in event.kv.key for needle in needles):
                    yield moment + timedelta(milliseconds=event.kv.mod_revision - last), event

    async def suggest(prefix="/tenant/"):
        session = Session(Target("main", "team", "", "", None), "test", None, cluster(spec=spec))
        session.location = AsyncMock(return_value=location(backup(0, 1)))
        with patch.object(Location, "changes", lambda _, segments, needles: log(needles)):
            await changes.show(session, prefix, f"rev:{start}", "")
        return capsys.readouterr().err

    return suggest


def put_by(tenant, said):
    """What the first of the suggested commands would put."""
    command = said.partition("while the cluster serves: kubectl etcd ")[2].partition("\n")[0]
    with patch("cli.plugin.session.run") as started:
        plugin(*shlex.split(command))
    point, choice = started.call_args.args[2:4]
    chosen = KeyRequest.parse(json.dumps(choice | {"point": point})).chooser()
    present = {kv.key for kv in tenant.member.contents()}
    then = tenant.member.contents(int(point.removeprefix("rev:")))
    return {kv.key.decode(): kv.value for kv in then if chosen(kv.key) and kv.key not in present}


def stored(tenant, *keys):
    values = {kv.key.decode(): kv.value for kv in tenant.member.contents()}
    return {f"/tenant/{key}": values[f"/tenant/{key}"] for key in keys}


def create(tenant, body):
    tenant.kubectl("create", "--filename=-", input=json.dumps(body))


def define(tenant, plural, kind, scope="Namespaced"):
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    spec = {"group": "example.com", "scope": scope, "names": {"plural": plural, "kind": kind}, "versions": [version]}
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    create(tenant, head | {"metadata": {"name": f"{plural}.example.com"}, "spec": spec})
    tenant.kubectl("wait", "--for=condition=Established", f"crd/{plural}.example.com")


def finish_namespace(tenant, name):
    """The last step of the namespace controller, which does not run here."""
    body = json.loads(tenant.kubectl("get", "namespace", name, "-ojson").stdout) | {"spec": {"finalizers": []}}
    tenant.kubectl("replace", f"--raw=/api/v1/namespaces/{name}/finalize", "--filename=-", input=json.dumps(body))


async def test_a_definition_and_its_objects_come_back_as_they_were_before_the_deletion_began(tenant, suggest):
    define(tenant, "stalls", "Stall")
    for name in ("tea", "cake"):
        create(tenant, {"apiVersion": "example.com/v1", "kind": "Stall", "metadata": {"name": name}})
    definition = "apiextensions.k8s.io/customresourcedefinitions/stalls.example.com"
    before = stored(tenant, definition, "example.com/stalls/default/tea", "example.com/stalls/default/cake")
    tenant.kubectl("delete", "crd/stalls.example.com")
    assert put_by(tenant, await suggest()) == before


async def test_routine_deletes_stay_deleted_and_do_not_move_the_point(tenant, suggest):
    tenant.kubectl("create", "rolebinding", "revoked", "--clusterrole=admin", "--user=former")
    tenant.kubectl("create", "configmap", "routine")
    tenant.kubectl("delete", "configmap", "routine")
    tenant.kubectl("delete", "rolebinding", "revoked")
    secrets = [{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": f"card-{n}"}} for n in range(10)]
    create(tenant, {"apiVersion": "v1", "kind": "List", "items": secrets})
    before = stored(tenant, *(f"secrets/default/card-{n}" for n in range(10)))
    tenant.kubectl("delete", "secrets", "--all")
    assert put_by(tenant, await suggest()) == before


async def test_a_namespace_is_told_from_a_kind_of_its_name(tenant, suggest):
    define(tenant, "applications", "Application")
    create(tenant, {"apiVersion": "example.com/v1", "kind": "Application", "metadata": {"name": "retired"}})
    tenant.kubectl("create", "namespace", "applications")
    tenant.kubectl("-n", "applications", "create", "configmap", "prices")
    before = stored(tenant, "namespaces/applications", "configmaps/applications/prices")
    tenant.kubectl("delete", "namespace", "applications", "--wait=false")
    tenant.kubectl("delete", "applications", "retired")
    tenant.kubectl("-n", "applications", "delete", "configmap", "prices")
    finish_namespace(tenant, "applications")
    assert put_by(tenant, await suggest("/tenant/namespaces/")) == before
    assert put_by(tenant, await suggest()) == before


async def test_one_key_is_no_prefix(tenant, suggest):
    for name in ("settings", "settings2"):
        tenant.kubectl("create", "configmap", name)
    before = stored(tenant, "configmaps/default/settings")
    tenant.kubectl("delete", "configmap", "settings")
    said = await suggest()
    tenant.kubectl("delete", "configmap", "settings2")
    assert put_by(tenant, said) == before


async def test_an_object_with_a_finalizer_comes_back_without_the_mark_of_its_deletion(tenant, suggest):
    metadata = {"name": "guarded", "finalizers": ["example.com/guard"]}
    create(tenant, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    before = stored(tenant, "configmaps/default/guarded")
    tenant.kubectl("delete", "configmap", "guarded", "--wait=false")
    tenant.kubectl("patch", "configmap", "guarded", "--type=merge", '--patch={"metadata": {"finalizers": null}}')
    assert put_by(tenant, await suggest()) == before
