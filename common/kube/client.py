"""Kubernetes calls on plain dicts."""

import asyncio
import base64
import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self
from urllib.parse import quote

import orjson

from common.api.model import Json
from common.api.names import API_VERSION
from common.errors import SecretMissing
from common.kube.errors import InvalidObject, NotFound, kube_error
from common.ports import Clock, KubeApi

PAGE = 100
"""Objects in one answer of a long listing."""
_CONNECTIONS = 16  # each takes a third of a MiB
_API_VERSIONS = {
    "EtcdCluster": API_VERSION,
    "EtcdBackupSchedule": API_VERSION,  # the aenix operator's
    "StatefulSet": "apps/v1",
    "ControllerRevision": "apps/v1",
    "Certificate": "cert-manager.io/v1",
    "Job": "batch/v1",
    "Lease": "coordination.k8s.io/v1",
    "PodDisruptionBudget": "policy/v1",
    "StorageClass": "storage.k8s.io/v1",
}


def api_version(kind: str) -> str:
    return _API_VERSIONS.get(kind, "v1")


def plural(kind: str) -> str:
    return kind.lower() + ("es" if kind.endswith("s") else "s")


def selector_text(labels: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in sorted(labels.items()))


def is_name(text: str) -> bool:
    """Escaping is not enough for these: the API server routes by the path after it has unescaped it."""
    return text not in ("", ".", "..") and not set(text) & set("/%")


def _path(kind: str, namespace: str, name: str = "", subresource: str = "") -> str:
    version = api_version(kind)
    if wrong := [text for text in (namespace, name) if text and not is_name(text)]:
        raise InvalidObject(f"{wrong[0]!r} is not a Kubernetes name", 400)
    scope = f"namespaces/{quote(namespace)}" if namespace else ""
    parts = ("api" if version == "v1" else "apis", version, scope, plural(kind), quote(name), subresource)
    return "".join(f"/{part}" for part in parts if part)


def _path_of(body: Json, subresource: str = "") -> str:
    return _path(body["kind"], body["metadata"]["namespace"], body["metadata"]["name"], subresource)


def slim(kind: str, body: Json) -> Json:
    body["metadata"].pop("managedFields", None)
    return body | {"apiVersion": api_version(kind), "kind": kind}


def data_of(secret: Json) -> dict[str, bytes]:
    return {key: base64.b64decode(value) for key, value in secret.get("data", {}).items()}


def secret_with(metadata: Json, data: Mapping[str, bytes], type: str = "Opaque") -> Json:
    encoded = {key: base64.b64encode(value).decode() for key, value in data.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": type, "data": encoded}


def _allow() -> None:
    pass


@dataclass(frozen=True)
class Kube:
    api: KubeApi
    clock: Clock
    """For the times in Leases, conditions and Events."""
    guards: tuple[Callable[[], None], ...] = ()
    """Each runs before every write, and raises when this process may no longer write."""
    connections: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_CONNECTIONS))
    """Calls queue here for a connection, before their timeout starts."""

    async def close(self) -> None:
        await self.api.close()

    def guarded(self, guard: Callable[[], None]) -> Self:
        return replace(self, guards=(*self.guards, guard))

    def with_own_connections(self) -> Self:
        """For Lease renewals, which must not wait behind other calls."""
        return replace(self, connections=asyncio.Semaphore(_CONNECTIONS))

    async def request(
        self, method: str, path: str, body: Json | None = None, content: str = "application/json", **query: str
    ) -> bytes:
        async with self.connections:
            check = self.check if method != "GET" else _allow
            status, data = await self.api.request(method, path, query, body, content, check)
        if status >= 400:
            message = json.loads(data).get("message") if data.startswith(b"{") else data.decode(errors="replace")
            raise kube_error(status, f"Kubernetes: {message}", f"{method} {path}")
        return data

    def check(self) -> None:
        for guard in self.guards:
            guard()

    async def _object(self, method: str, path: str, body: Json | None, content: str, **query: str) -> Json:
        reply = json.loads(await self.request(method, path, body, f"application/{content}", **query))
        return slim(reply["kind"], reply)

    async def get(self, kind: str, namespace: str, name: str) -> Json | None:
        if is_name(name):
            with suppress(NotFound):
                return await self._object("GET", _path(kind, namespace, name), None, "json")
        return None

    async def list(self, kind: str, namespace: str = "", labels: Mapping[str, str] | None = None) -> list[Json]:
        reply = await self.request("GET", _path(kind, namespace), labelSelector=selector_text(labels or {}))
        parse = orjson.loads if kind == "Pod" else json.loads  # other kinds can be nested deeper than orjson allows
        return [slim(kind, item) for item in parse(reply)["items"]]

    async def each(self, kind: str, namespace: str, selector: str = "") -> AsyncIterator[Json]:
        """Yields each object, and fetches a page at a time."""
        query = {"labelSelector": selector, "limit": str(PAGE), "continue": ""}
        while True:
            page = json.loads(await self.request("GET", _path(kind, namespace), None, "application/json", **query))
            for item in page["items"]:
                yield slim(kind, item)
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    async def create(self, body: Json, **query: str) -> Json:
        return await self._object("POST", _path(body["kind"], body["metadata"]["namespace"]), body, "json", **query)

    async def update(self, body: Json) -> Json:
        return await self._object("PUT", _path_of(body), body, "json")

    async def apply(self, body: Json, manager: str, subresource: str = "") -> Json:
        path = _path_of(body, subresource)
        return await self._object("PATCH", path, body, "apply-patch+yaml", fieldManager=manager, force="true")

    async def patch(self, target: Json, change: Json, subresource: str = "") -> Json:
        """A merge patch that fails on a later object of the same name."""
        change = change | {"metadata": change.get("metadata", {}) | {"uid": target["metadata"]["uid"]}}
        return await self._object("PATCH", _path_of(target, subresource), change, "merge-patch+json")

    async def delete(self, target: Json, **options: Any) -> None:
        """Deletes that very object, never a later one of the same name."""
        defaults = {"preconditions": {"uid": target["metadata"]["uid"]}, "propagationPolicy": "Background"}
        with suppress(NotFound):
            await self.request("DELETE", _path_of(target), defaults | options)

    async def evict(self, pod: Json) -> None:
        """Like `delete`, but only if the disruption budget allows it."""
        metadata = {key: pod["metadata"][key] for key in ("name", "namespace")}
        options = {"preconditions": {"uid": pod["metadata"]["uid"]}}
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options}
        await self.request("POST", _path_of(pod, "eviction"), eviction)

    async def log(self, pod: Json, **query: str) -> str:
        text = await self.request("GET", _path_of(pod, "log"), None, "application/json", **query)
        return text.decode(errors="replace")

    async def secret(self, namespace: str, name: str, field: str) -> dict[str, bytes]:
        """The data of a Secret that the spec names in `field`."""
        found = await self.get("Secret", namespace, name.strip())
        if found is None:
            raise SecretMissing(field, f"Secret {name!r} does not exist in namespace {namespace}")
        return data_of(found)
