"""The Kubernetes client keeps a tenant's text inside one segment of a path."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

from common.kube import client as client
from common.kube.errors import KubeError, ObjectRefused


def config_map(namespace, name, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": namespace}, "data": data}


@pytest.mark.parametrize("way", ["../../default/configmaps/{}", "..%2F..%2Fdefault%2Fconfigmaps%2F{}", "own?", "own#"])
async def test_a_name_reaches_no_other_object(kube, namespace, way):
    victim = await kube.create(config_map("default", f"{namespace}-victim"))
    await kube.create(config_map(namespace, "own"))
    name = way.format(victim["metadata"]["name"])
    assert await kube.get("ConfigMap", namespace, name) is None
    with pytest.raises(ObjectRefused):
        await kube.apply(config_map(namespace, name), "test")


@settings(derandomize=True)
@given(st.lists(st.sampled_from([*"./%?#\\ ;é\n", "..", "2F", "a"]), min_size=1).map("".join))
def test_any_name_is_one_segment_or_refused(name):
    try:
        url = URL(f"https://api{client._path('Service', 'team', name)}")
    except KubeError:
        assert not client.is_name(name)
    else:
        assert url.path.split("/") == ["", "api", "v1", "namespaces", "team", "services", name]


async def test_a_listing_that_a_tenant_has_inflated_is_refused(kube, namespace, monkeypatch):
    monkeypatch.setattr("common.kube.http._MAX_ANSWER", 2**20)
    for name in ("a", "b"):
        await kube.create(config_map(namespace, name, large="x" * 600_000))
    with pytest.raises(KubeError, match="larger than 1 MiB"):
        await kube.list("ConfigMap", namespace)
