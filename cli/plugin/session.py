"""Connects a command to its cluster and its bucket, and reports its failure."""

import asyncio
import json
import shlex
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Concatenate, ParamSpec, Self

import yaml

from backup.catalog.points import ObjectURL
from backup.errors import BackupError, BackupRefused
from backup.store.ledger import Ledger, title
from backup.store.opening import open_store
from backup.store.port import Store, Stores
from backup.store.settings import Settings
from cli.plugin.arguments import Format, Target
from cli.plugin.files import ManifestFile
from cli.plugin.kubectl import KubectlApi, NoKubectl, context_of
from cli.plugin.text import say
from common.api.cluster import Cluster
from common.api.key_request import KeyRequest
from common.api.model import Json
from common.errors import OperatorError, SpecError
from common.kube.client import Kube
from common.system import CLOCK

if TYPE_CHECKING:
    from backup.catalog.location import Location

P = ParamSpec("P")


class Failure(OperatorError):
    """The command ends with this message and exit code 1."""


_WITHOUT_CLUSTER = "; if it is lost, the commands that read the backups take its manifest with -f"


@dataclass
class Session:
    target: Target
    context: str
    kube: Kube
    cluster: Cluster
    manifest: ManifestFile | None = None

    async def refresh(self) -> Cluster:
        found = await self.kube.get("EtcdCluster", self.cluster.namespace, self.cluster.name)
        if not found or found["metadata"]["uid"] != self.cluster.uid:
            raise Failure(f"EtcdCluster {self.cluster.name!r} was deleted")
        self.cluster = Cluster(found)
        return self.cluster

    async def location(self, named: "ObjectURL | None" = None) -> "Location":
        # Only the commands that read the bucket pay for importing boto3.
        from backup.catalog.locate import Locator

        ledger = Ledger(on_silence=_warn_of_store)
        locator = Locator(self.cluster, self._secret, open_store, ambient=None, ledger=ledger)
        location = await locator.own(named)
        if self.target.s3_endpoint:
            stores = _through(location.store.settings.url, self.target.s3_endpoint)
            location = await replace(locator, stores=stores).own(named)
        for name, cause in location.unopened.items():
            _warn_of_store(name, cause)
        return location

    async def _secret(self, namespace: str, name: str, field: str) -> dict[str, bytes]:
        if self.manifest and name in self.manifest.secrets:
            return self.manifest.secrets[name]
        if not self.context:
            cause = f"the Secret {name!r} is not in the file, and there is no kubeconfig to read it with"
            raise SpecError(field, cause)
        return await self.kube.secret(namespace, name, field)

    @property
    def awake(self) -> Self:
        record = self.cluster.status.record
        if record.standby:
            raise Failure("this cluster is a standby; run this at the site that serves")
        if not (self.cluster.spec.replicas or record.unmanaged or record.join):
            raise Failure("the cluster hibernates: spec.replicas is 0")
        return self

    @property
    def managed(self) -> Self:
        """For what stops members."""
        if self.cluster.spec.external:
            way = (
                "For a whole restore, give etcdutl a file from kubectl etcd export; chosen keys come back with --prefix"
            )
            raise Failure(f"someone else runs the members, so the operator stops none. {way}")
        if self.cluster.status.record.unmanaged:
            raise Failure(f"the members are the aenix operator's; first run kubectl etcd adopt {self.named}")
        return self

    @property
    def place(self) -> str:
        return f"{self.cluster.namespace}/{self.cluster.name}, in context {self.context}"

    @property
    def flag_words(self) -> list[str]:
        """The flags that make another command reach the same cluster."""
        flags = {"-n": self.cluster.namespace, "--context": self.target.context, "--kubeconfig": self.target.kubeconfig}
        return [word for flag, value in flags.items() if value for word in (flag, value)]

    @property
    def flags(self) -> str:
        return shlex.join(self.flag_words)

    @property
    def named(self) -> str:
        name = f"-f {shlex.quote(self.target.manifest)}" if self.manifest else self.cluster.name
        return f"{name} {self.flags}"

    @property
    def named_with_bucket(self) -> str:
        """For another command that reads the backups."""
        endpoint = self.target.s3_endpoint
        return f"{self.named} --s3-endpoint {shlex.quote(endpoint)}" if endpoint else self.named

    def restore_command(self, request: KeyRequest) -> str:
        """It names the cluster even in place of a manifest, since only a cluster that exists can be restored."""
        by_name = replace(self, manifest=None)
        words = ["kubectl etcd restore", by_name.named_with_bucket, request.point]
        if request.only_missing:
            words.append("--only-missing")
        if request.leased:
            words.append("--leased")
        for option, values in (("--prefix", request.prefixes), ("--match", request.globs), ("--key", request.keys)):
            words += [f"{option}={shlex.quote(value)}" for value in values]
        return " ".join(words)

    def print(self, data: Json, text: str) -> None:
        print_result(self.target.output, data, text)


def _through(url: str, endpoint: str) -> Stores:
    """Opens the stores at one URL through another."""

    def open(settings: Settings, within: str, locked: bool) -> Store:
        return open_store(replace(settings, endpoint=endpoint) if settings.url == url else settings, within, locked)

    return open


def _warn_of_store(name: str, cause: str) -> None:
    say(f"warning: going on without {title(name)}, which may hold more: {cause}")


def print_result(output: Format | None, data: Json, text: str) -> None:
    if output == Format.yaml:
        text = yaml.safe_dump(data, sort_keys=False).rstrip("\n")
    elif output == Format.json:
        text = json.dumps(data, indent=2)
    if text:
        print(text, flush=True)


@asynccontextmanager
async def connection(target: Target) -> AsyncIterator[tuple[Kube, str, str]]:
    """The client, the context's name and the namespace. A manifest may be all that is left, so it needs no context."""
    try:
        context = await context_of(target.kubeconfig, target.context)
    except NoKubectl:
        if not target.manifest or target.kubeconfig or target.context:
            raise
        yield Kube(KubectlApi("", ""), CLOCK), "", target.namespace or "default"
        return
    kube = Kube(KubectlApi(target.kubeconfig, context.name), CLOCK)
    try:
        yield kube, context.name or "in-cluster", target.namespace or context.namespace
    finally:
        await kube.close()


def run(target: Target, command: Callable[Concatenate[Session, P], Awaitable[None]], *a: P.args, **k: P.kwargs) -> None:
    async def main() -> None:
        manifest = ManifestFile.read(target.manifest) if target.manifest else None
        async with connection(target) as (kube, context, namespace):
            if manifest:
                found = manifest.cluster(target.namespace or manifest.body["metadata"].get("namespace") or namespace)
            elif body := await kube.get("EtcdCluster", namespace, target.name):
                found = Cluster(body)
            else:
                raise Failure(f"EtcdCluster {target.name!r} not found in namespace {namespace}{_WITHOUT_CLUSTER}")
            await command(Session(target, context, kube, found, manifest), *a, **k)

    finish(main())


def finish(work: Coroutine[None, None, None]) -> None:
    try:
        asyncio.run(work)
    except OperatorError as error:
        say(f"error: {error}")
        if isinstance(error, BackupError) and not isinstance(error, BackupRefused):
            say("If the bucket has another address from this machine, give it with --s3-endpoint.")
        sys.exit(1)
