"""The real watches, which are kopf's."""

from collections.abc import Mapping
from typing import Any

import kopf

from common.kube.client import PAGE, api_version, plural
from common.kube.config import load
from common.ports import Watcher
from controllers.runtime.settings import Settings


class KopfEvents:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def watch(self, selectors: Mapping[str, str], watcher: Watcher) -> None:
        await kopf.operator(
            registry=self._registry(selectors, watcher),
            settings=self._kopf_settings(selectors),
            standalone=True,
            clusterwide=not self._settings.namespaces,
            namespaces=self._settings.namespaces,
        )

    def _registry(self, selectors: Mapping[str, str], watcher: Watcher) -> kopf.OperatorRegistry:
        registry = kopf.OperatorRegistry()

        @kopf.on.login(registry=registry)
        async def login(**_: Any) -> kopf.ConnectionInfo:
            """kopf's own login would choose another context, and a proxy. It calls this again when a token expires."""
            settings = await load()
            scheme, _space, token = (await settings.get_api_key_with_prefix("BearerToken") or "").partition(" ")
            return kopf.ConnectionInfo(
                server=settings.host,
                ca_path=settings.ssl_ca_cert,
                insecure=not settings.verify_ssl,
                scheme=scheme or None,
                token=token or None,
                certificate_path=settings.cert_file,
                private_key_path=settings.key_file,
                proxy_url=settings.proxy,
            )

        @kopf.on.startup(registry=registry)
        async def start(**_: Any) -> None:
            await watcher.start()

        # After this handler kopf waits for every task that it finds, and then cancels them in no order.
        @kopf.on.cleanup(registry=registry)
        async def stop(**_: Any) -> None:
            await watcher.stop()

        async def on_event(event: Any, param: Any = None, **_: Any) -> None:
            watcher.deliver(param, event["type"], event["object"])

        for kind in selectors:
            kopf.on.event(api_version(kind), plural(kind), registry=registry, id=kind, param=kind)(on_event)
        return registry

    def _kopf_settings(self, selectors: Mapping[str, str]) -> kopf.OperatorSettings:
        seconds = self._settings.watch_seconds
        settings = kopf.OperatorSettings()
        settings.posting.enabled = False
        settings.scanning.disabled = True
        # kopf removes the finalizer named here, so it must be nobody's.
        settings.persistence.finalizer = "etcd.aenix.io/never-set"
        settings.persistence.diffbase_storage = _NoDiffs()
        settings.queueing.idle_timeout = 0.1  # each object's idle task holds its last event
        settings.watching.chunk_size = PAGE
        settings.watching.connect_timeout = 10
        settings.watching.server_timeout = seconds
        settings.watching.client_timeout = seconds * 7 / 6
        settings.networking.request_timeout = 60
        settings.networking.error_backoffs = [seconds / 60 * pause for pause in (1, 1, 2, 3, 5, 8, 13, 21)]
        for kind, selector in selectors.items():
            if selector:
                settings.watching.label_selectors[api_version(kind), plural(kind)] = selector
        return settings


class _NoDiffs(kopf.AnnotationsDiffBaseStorage):
    """kopf copies every event's object for a comparison that no handler of ours asks for."""

    def build(self, **_: Any) -> Any:
        return {}
