"""kubectl_complete-etcd, which kubectl runs to complete a word after `kubectl etcd` in any shell."""

import subprocess
import sys
from contextlib import suppress
from itertools import pairwise
from typing import Any

from typer.main import get_command

from cli.plugin.arguments import Format, as_typer_reads
from cli.plugin.commands import app

_FILES, _NO_FILES = ":0", ":4"  # Cobra's directives
_CONNECTION = ("-n", "--namespace", "--context", "--kubeconfig")
_SECOND_WORDS = {
    "replace": "{.status.members[*].name}",
    **dict.fromkeys(("keep", "export"), "{.status.backup.lastName}"),
}


def main() -> None:
    *before, word = sys.argv[1:] or [""]
    # For --option=value, the shell wants the values alone.
    if word.startswith("-") and "=" in word:
        option, word = word.split("=", 1)
        before.append(option)
    for candidate in candidates(before, word):
        if candidate.startswith(word):
            print(candidate)
    print(_FILES if before[-1:] in (["--kubeconfig"], ["-f"], ["--filename"]) else _NO_FILES)


def candidates(before: list[str], word: str) -> list[str]:
    group: Any = get_command(app)
    words = [part for w in as_typer_reads(before) for part in (w.split("=", 1) if w.startswith("--") else [w])]
    command = group.commands.get(words[0] if words else "")
    options = [p for p in (command or group.commands["status"]).params if p.param_type_name == "option"]
    valued = {name for option in options if not option.is_flag for name in option.opts}
    flags = [part for pair in pairwise(words) if pair[0] in _CONNECTION for part in pair]
    match before[-1:]:
        case ["-n" | "--namespace"]:
            return _names("namespaces", flags)
        case ["--context"]:
            return _kubectl("config", "get-contexts", "--output=name", *flags)
        case ["-o" | "--output"]:
            return list(Format)
        case [last] if last in valued:
            return []
    if word.startswith("-"):
        return [f"{name}\t{option.help}" for option in options for name in option.opts + option.secondary_opts]
    if not command:
        return [f"{name}\t{command.help}" for name, command in group.commands.items()]
    given = [w for previous, w in pairwise(words) if not w.startswith("-") and previous not in valued]
    if not given and words[0] != "list":
        return _names("etcdclusters.etcd.aenix.io", flags)
    if words[0] in ("restore", "diff") and len(given) == 1:
        path = "{.status.backup.lastName} {.status.restore.safetyBackup}"
        recent = _kubectl("get", "etcdclusters.etcd.aenix.io", given[0], f"--output=jsonpath={path}", *flags)
        return ["latest", *(["survivor"] if words[0] == "restore" else []), *recent]
    if len(given) == 1 and (path := _SECOND_WORDS.get(words[0], "")):
        return _kubectl("get", "etcdclusters.etcd.aenix.io", given[0], f"--output=jsonpath={path}", *flags)
    return []


def _names(resource: str, flags: list[str]) -> list[str]:
    return _kubectl("get", resource, "--output=jsonpath={.items[*].metadata.name}", *flags)


def _kubectl(*arguments: str) -> list[str]:
    """kubectl answers long before the Python client would be imported."""
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(["kubectl", *arguments], capture_output=True, text=True, timeout=10).stdout.split()
    return []
