"""`kubectl etcd report`: one archive for a bug report. It reads no Secret, and asks etcd for no key."""

import io
import re
import tarfile
from collections.abc import AsyncIterator, Awaitable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from cli.plugin import live
from cli.plugin.files import new_file
from cli.plugin.session import Session
from cli.plugin.terminal import progress_bar
from cli.plugin.text import printable, say
from common.api.model import Json
from common.api.names import GROUP, INSTANCE, MANAGED, STAGE
from common.kube.errors import KubeError
from common.kube.pods import container_status
from common.system import CLOCK

_KINDS = ("StatefulSet", "Pod", "PersistentVolumeClaim", "Service", "PodDisruptionBudget", "ConfigMap", "Job", "Lease")
_OUR_CONTAINERS = ("etcd", "gate", "prove")
_HIDDEN = "(left out)"
_TAIL = {"tailLines": "2000", "limitBytes": str(4 * 2**20)}
_IN_URLS = re.compile(r"(?<=://)[^/\s\"']+(?=@)|(?i:(?<=signature=)|(?<=token=)|(?<=credential=))[^&\s\"']+")


async def write(session: Session, file: str) -> None:
    cluster, missing = session.cluster, list[str]()
    name = f"{cluster.namespace}-{cluster.name}-{CLOCK.now():%Y%m%d-%H%M%S}"
    path, names = Path(file or f"{name}.tar.gz"), []
    with new_file(path) as draft, tarfile.open(draft, "w:gz") as archive, progress_bar("Collecting"):
        async for entry, text in _contents(session, missing):
            data = _IN_URLS.sub(_HIDDEN, text).encode()
            info = tarfile.TarInfo(f"{name}/{entry}")
            info.size, info.mtime = len(data), int(CLOCK.now().timestamp())
            archive.addfile(info, io.BytesIO(data))
            names.append(entry)
    for why in missing:
        say(f"Warning: {why}")
    session.print({"file": str(path), "contents": names, "missing": missing}, printable(f"Wrote {path}."))
    say("It holds no Secret and no key's value. etcd's log can hold the names of keys, so look before you share it.")


async def _contents(session: Session, missing: list[str]) -> AsyncIterator[tuple[str, str]]:
    cluster, kube = session.cluster, session.kube

    async def allowed(what: str, call: Awaitable[Any]) -> Any:
        try:
            return await call
        except KubeError as error:
            missing.append(f"{what} left out: {error}")
            return ()

    async def logs(pod: Json, container: str) -> AsyncIterator[tuple[str, str]]:
        status, name = container_status(pod, container), f"{pod['metadata']['name']}.{container}"
        runs = {"log": status.get("containerID"), "previous.log": status.get("restartCount")}
        for suffix in filter(runs.get, runs):
            call = kube.log(pod, container=container, previous=str(suffix != "log").lower(), **_TAIL)
            yield f"logs/{name}.{suffix}", await allowed(f"The log of {name} is", call) or ""

    yield "EtcdCluster.yaml", _as_yaml(cluster.raw)
    yield "metrics.yaml", _as_yaml(asdict(await live.member_metrics(kube, cluster)))
    names = {cluster.name}
    for kind in _KINDS:
        found = await allowed(f"{kind}s are", kube.list(kind, cluster.namespace, MANAGED | {INSTANCE: cluster.name}))
        names |= {item["metadata"]["name"] for item in found}
        yield f"{kind}s.yaml", _as_yaml(list(found))
        for pod in found if kind == "Pod" else ():
            staging = (c["name"] for c in pod["spec"].get("ephemeralContainers", []) if c["name"].startswith(STAGE))
            for container in (*_OUR_CONTAINERS, *staging):
                async for log in logs(pod, container):
                    yield log
    events = await allowed("Events are", kube.list("Event", cluster.namespace))
    yield "Events.yaml", _as_yaml([event for event in events if event["involvedObject"].get("name") in names])
    mention = f'"cluster": "{cluster.namespace}/{cluster.name}"'
    for pod in await allowed("The operator is", kube.list("Pod", "", {"app.kubernetes.io/name": "etcd-operator"})):
        container = pod["spec"]["containers"][0]
        async for entry, text in logs(pod, container["name"]):
            yield entry, "\n".join([container["image"], *(line for line in text.split("\n") if mention in line)])
    yield "missing.txt", "\n".join(missing)


def _as_yaml(value: Any) -> str:
    return yaml.safe_dump(without_secrets(value), sort_keys=False)


def without_secrets(value: Any) -> Any:
    """Leaves out the places where people put credentials: variables, headers, annotations and sidecars' commands."""
    if isinstance(value, list):
        return list(map(without_secrets, value))
    if not isinstance(value, dict):
        return value
    hidden = {"value", "exec"} | (set() if value.get("name") in _OUR_CONTAINERS else {"command", "args"})
    kept = {key: _HIDDEN if key in hidden else without_secrets(item) for key, item in value.items()}
    if isinstance(annotations := value.get("annotations"), dict):
        kept["annotations"] = {
            key: text if key.startswith(f"{GROUP}/") else _HIDDEN for key, text in annotations.items()
        }
    return kept
