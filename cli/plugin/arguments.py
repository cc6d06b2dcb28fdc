"""The arguments that commands share, and kubectl's ways to spell them."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated

from typer import Argument, BadParameter, Option


def not_empty(value: str | None) -> str | None:
    """A shell variable that is not set must not stand for the default."""
    if value is not None and not value.strip():
        raise BadParameter("it is empty")
    return value


def key_texts(texts: list[str] | None) -> list[str]:
    """Keys, prefixes or globs for a request, whose JSON cannot hold a byte that is no character."""
    if "" in (texts or ()):
        raise BadParameter("it is empty")
    return [text.encode(errors="surrogateescape").decode(errors="backslashreplace") for text in texts or ()]


class Format(StrEnum):
    json = "json"
    yaml = "yaml"


def cluster_name(text: str) -> str:
    return _checked(re.sub(r"(?i)^(ec|etcdclusters?)(\.etcd\.aenix\.io)?/", "", text.strip()))


def _checked(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-.a-z0-9]*[a-z0-9])?", name):
        raise BadParameter(f"{name!r} is not a Kubernetes name")
    return name


def _namespace(text: str) -> str:
    return text.strip() and _checked(text.strip())


Name = Annotated[str, Argument(metavar="NAME", callback=cluster_name, help="The EtcdCluster.")]
NameOrFile = Annotated[str, Argument(metavar="NAME", help="The EtcdCluster, unless you give -f.", show_default=False)]
File = Annotated[str, Option("--filename", "-f", help="A manifest, in place of NAME, for a cluster that is gone.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only show what would happen.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask.")]
Outputs = Annotated[
    list[str] | None, Option("--output", "-o", metavar="FILE", help="The file to write. Repeat it with json or yaml.")
]
Namespace = Annotated[str, Option("--namespace", "-n", callback=_namespace, help="Default: the context's.")]
Context = Annotated[str, Option("--context", help="The kubeconfig context. Default: the current one.")]
Kubeconfig = Annotated[str, Option("--kubeconfig", help="Default: $KUBECONFIG, else ~/.kube/config.")]
Output = Annotated[Format | None, Option("--output", "-o", case_sensitive=False, help="Print data, not text.")]
Endpoint = Annotated[
    str, Option("--s3-endpoint", envvar="KUBECTL_ETCD_S3_ENDPOINT", help="How this machine reaches the bucket.")
]
Timeline = Annotated[
    str | None, Option("--timeline", metavar="ID", callback=not_empty, help="Default: the cluster's own history.")
]
AcceptLoss = Annotated[bool, Option("--accept-loss", help="Go on although a refusal has named what will be wrong.")]
ShowSecrets = Annotated[bool, Option("--show-secrets", help="Do not mask the values of Kubernetes Secrets.")]
ShowManagedFields = Annotated[bool, Option("--show-managed-fields", help="Keep the managedFields of objects.")]
NameAndKey = Annotated[
    list[str], Argument(metavar="NAME KEY", help=r"The EtcdCluster, unless you give -f, and a key. \xNN is a byte.")
]
Wait = Annotated[bool, Option("--wait/--no-wait", help="Follow the request to its end.")]
Timeout = Annotated[str, Option("--timeout", help="Stop following after this long, such as 5m. 0 is no limit.")]

_SPELLINGS = {
    "--wait=true": "--wait",
    "--wait=false": "--no-wait",
    "--dry-run=true": "--dry-run",
    "--dry-run=client": "--dry-run",
    "--dry-run=server": "--dry-run",
}
_BEFORE_THE_COMMAND = (
    "-n",
    "--namespace",
    "--context",
    "--kubeconfig",
    "-o",
    "--output",
    "--s3-endpoint",
    "-f",
    "--filename",
)


@dataclass(frozen=True)
class Target:
    name: str
    namespace: str = ""
    context: str = ""
    kubeconfig: str = ""
    output: Format | None = None
    s3_endpoint: str = ""
    manifest: str = ""


@dataclass(frozen=True)
class Style:
    """What is shown of a value beyond the default."""

    secrets: bool = False
    managed_fields: bool = False


def name_and_key(words: list[str], file: str) -> tuple[str, str]:
    if len(words) != (1 if file else 2) or not words[-1]:
        raise BadParameter("give the cluster's name, or -f with its manifest, and one key", param_hint="NAME KEY")
    return "" if file else cluster_name(words[0]), words[-1]


def points_of(words: list[str]) -> list[str]:
    """A time with a space for its T arrives in pieces unless it is quoted, and so does a backup with its log."""
    points: list[str] = []
    for word in words:
        if points and re.fullmatch(r"(?i)[0-9]{1,2}:[0-9].*|[+-][0-9:]+|z|utc|ago|\+? ?log|\+", word):
            points[-1] += f" {word}"
        else:
            points.append(word)
    return points


def name_unless_file(name: str, file: str) -> str:
    if bool(name) == bool(file):
        raise BadParameter("give either the cluster's name or -f with its manifest", param_hint="NAME")
    return name and cluster_name(name)


def timeline_id(timeline: str | None) -> str:
    return (timeline or "").strip().lower()


def point_text(words: list[str], timeline: str | None, accept_loss: bool) -> str:
    """The point as a request has it. A time with a space for its T arrives in pieces unless it is quoted."""
    options = [f"--timeline={timeline}"] * bool(timeline) + ["--accept-loss"] * accept_loss
    return " ".join([" ".join(words).partition("#")[0].strip(), *options])


def file_and_format(outputs: list[str] | None) -> tuple[str, Format | None]:
    """For the commands whose -o names a file."""
    formats = [Format(word.lower()) for word in outputs or () if word.lower() in tuple(Format)]
    files = [word for word in outputs or () if word.lower() not in tuple(Format)]
    if len(files) > 1 or "-" in files:
        raise BadParameter("give one file; it cannot be stdout", param_hint="--output")
    return "".join(files), formats[-1] if formats else None


def as_typer_reads(typed: list[str]) -> list[str]:
    """kubectl also takes `-n=team`, `--wait=false`, and options ahead of the command."""
    if "--" in typed:  # what follows is etcdctl's
        return [*as_typer_reads(typed[: typed.index("--")]), *typed[typed.index("--") :]]
    words: list[str] = []
    for word in typed:
        words += word.split("=", 1) if word.startswith(("-n=", "-o=", "-f=")) else [_SPELLINGS.get(word, word)]
    for index, (before, word) in enumerate(zip(["", *words], words, strict=False)):
        if word == "--version":  # the program's own option, which no command takes
            return [word]
        if not word.startswith("-") and before not in _BEFORE_THE_COMMAND:
            return [word, *words[:index], *words[index + 1 :]]
    return words
