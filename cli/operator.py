"""etcd-operator. The heavy imports wait until a command needs them."""

import importlib
import logging
import os
import socket
from enum import StrEnum
from typing import Annotated

import typer

from cli.version import add_version
from controllers.runtime.settings import Settings

app = typer.Typer(help="A Kubernetes operator for etcd.", no_args_is_help=True, pretty_exceptions_enable=False)
add_version(app, "etcd-operator")
_PACKAGES = {"cluster": "cluster", "backup": "backup_schedule", "defrag": "defrag_schedule"}


class LogLevel(StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


@app.command()
def crd() -> None:
    """Print the CustomResourceDefinition."""
    from common.api.crd import crd_yaml

    print(crd_yaml(), end="")


@app.command()
def run(
    controllers: Annotated[str, typer.Option(help="Which to run, with commas.")] = "cluster,backup,defrag",
    namespace: Annotated[list[str] | None, typer.Option(help="Watch only this one; may be repeated.")] = None,
    selector: Annotated[str, typer.Option(help="Watch only EtcdClusters with these labels.")] = "",
    agent_image: Annotated[
        str, typer.Option(envvar="ETCD_OPERATOR_AGENT_IMAGE", help="This operator's image, for gates and Jobs.")
    ] = "etcd-operator:0.1.0",
    etcd_repository: Annotated[str, typer.Option(help="Where etcd images come from.")] = Settings.etcd_repository,
    ambient_s3: Annotated[
        str, typer.Option(help="s3://bucket/prefix under which clusters may use the operator's own cloud identity.")
    ] = "",
    ambient_azure: Annotated[
        str, typer.Option(help="https://account.blob.core.windows.net/container/prefix, for the same at Azure.")
    ] = "",
    max_rollouts: Annotated[int, typer.Option(min=1, help="How many clusters roll at once.")] = Settings.max_rollouts,
    max_backups: Annotated[int, typer.Option(min=1, help="How many backups run at once.")] = Settings.max_backups,
    max_defrags: Annotated[
        int, typer.Option(min=1, help="How many members are defragmented at once.")
    ] = Settings.max_defrags,
    leader_lease: Annotated[
        str, typer.Option(help="Names the leaders' Leases. Give all processes of an install the same.")
    ] = Settings.leader_lease,
    leader_namespace: Annotated[
        str, typer.Option(envvar="POD_NAMESPACE", help="Where they elect it.")
    ] = Settings.own_namespace,
    port: Annotated[
        int, typer.Option(help="Serves /healthz, /readyz and /metrics; 0 takes a free one.")
    ] = Settings.port,
    log_level: Annotated[
        LogLevel, typer.Option(case_sensitive=False, help="With debug, every decision is logged with its inputs.")
    ] = LogLevel.info,
) -> None:
    """Run controllers."""
    names = list(dict.fromkeys(name.strip() for name in controllers.split(",")))
    if unknown := [name for name in names if name not in _PACKAGES]:
        raise typer.BadParameter(f"{unknown[0]!r} is not one of {', '.join(_PACKAGES)}", param_hint="--controllers")
    _check_ambient(ambient_s3, ambient_azure)

    import uvloop

    from common.kube.config import BadKubeconfig
    from controllers.runtime import process

    _log_as_json(log_level)
    settings = Settings(
        identity=os.environ.get("POD_NAME") or f"{socket.gethostname()}-{os.getpid()}",
        agent_image=agent_image,
        etcd_repository=etcd_repository.rstrip("/"),
        namespaces=tuple(namespace or ()),
        selector=selector,
        ambient_s3=ambient_s3,
        ambient_azure=ambient_azure,
        max_rollouts=max_rollouts,
        max_backups=max_backups,
        max_defrags=max_defrags,
        leader_lease=leader_lease,
        own_namespace=leader_namespace,
        port=port,
    )
    chosen = [importlib.import_module(f"controllers.{_PACKAGES[name]}").CONTROLLER for name in names]
    try:
        uvloop.run(process.run(chosen, settings))
    except BadKubeconfig as error:
        raise SystemExit(f"etcd-operator: {error}") from None


def _check_ambient(s3: str, azure: str) -> None:
    from backup.store.ambient import places
    from backup.store.azure.address import parse_url
    from common.errors import SpecError

    if not all(place.startswith("s3://") for place in places(s3)):
        raise typer.BadParameter("write it like s3://bucket/prefix", param_hint="--ambient-s3")
    try:
        for place in places(azure):
            parse_url(place)
    except SpecError:
        example = "https://account.blob.core.windows.net/container/prefix"
        raise typer.BadParameter(f"write it like {example}", param_hint="--ambient-azure") from None


def _log_as_json(level: LogLevel) -> None:
    from pythonjsonlogger.json import JsonFormatter

    formatter = JsonFormatter("%(levelname)s %(message)s", rename_fields={"levelname": "level"}, timestamp="time")
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("etcd-operator").setLevel(level.upper())
