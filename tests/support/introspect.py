"""Prints the commands or the metrics of the project in the current directory, which may be an earlier release.

It runs as a process of its own, and knows no module by name.
"""

import importlib
import json
import pkgutil
import sys
import tomllib
from pathlib import Path

PROJECT = tomllib.loads(Path("pyproject.toml").read_text())["project"]


def commands():
    import typer

    apps, found = [], {}
    typer.Typer.__call__ = lambda app, *_, **__: apps.append(app)
    for program in ("etcd-operator", "kubectl-etcd"):
        pkgutil.resolve_name(PROJECT["scripts"][program])()
        found |= _describe(program, typer.main.get_command(apps.pop()))
    return {program: {"offers": []} for program in PROJECT["scripts"]} | found


def _describe(name, command):
    offers, demands, parameters = [], [], command.params
    arguments = [parameter for parameter in parameters if parameter.param_type_name == "argument"]
    for parameter in parameters:
        is_argument = parameter in arguments
        for word in [f"argument {arguments.index(parameter) + 1}"] if is_argument else parameter.opts:
            offers += [word, *(f"{word} {fact}" for fact in _facts(parameter))]
            demands += [word] if parameter.required else []
        offers += parameter.secondary_opts
    found = {name: {"offers": offers, "demands": demands}}
    for word, child in getattr(command, "commands", {}).items():
        found |= _describe(f"{name} {word}", child)
    return found


def _facts(parameter):
    yield "without a value" if getattr(parameter, "is_flag", False) else "with a value"
    yield from (f"as {choice}" for choice in getattr(parameter.type_descriptor.annotation, "__members__", ()))
    if parameter.multiple or parameter.nargs == -1:
        yield "repeated"
    if parameter.envvar:
        yield f"from ${parameter.envvar}"
    if parameter.default and not parameter.required:
        yield f"by default {parameter.default}".replace(PROJECT["version"], "<version>")


def metrics():
    from prometheus_client import REGISTRY

    for module in pkgutil.walk_packages(["controllers"], "controllers."):
        importlib.import_module(module.name)
    # The library shows a metric's labels only once it has a series.
    labels = {name: getattr(metric, "_labelnames", ()) for name, metric in REGISTRY._names_to_collectors.items()}
    return {
        metric.name: {"offers": [f"type {metric.type}", *(f"label {name}" for name in labels[metric.name])]}
        for metric in REGISTRY.collect()
        if metric.name.startswith("etcd_operator_")
    }


if __name__ == "__main__":
    sys.path.insert(0, str(Path.cwd()))
    print(json.dumps({"commands": commands, "metrics": metrics}[sys.argv[1]]()))
