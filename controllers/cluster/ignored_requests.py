"""Warns of annotations that look like requests, and that no controller will act on."""

from dataclasses import dataclass, field
from difflib import get_close_matches

from common.api.names import GROUP
from common.api.requests import KINDS, LONGEST, RequestLog, is_too_long
from common.digest import digest
from controllers.runtime.context import Context

_KEYS = {f"{GROUP}/{kind}": kind for kind in KINDS}


@dataclass
class _LastPass:
    hashes: dict[str, str] = field(default_factory=dict)
    """Of the annotations' values."""
    handled: RequestLog = field(default_factory=RequestLog)
    """A value that is new since then, and among these, was used before."""


async def warn(ctx: Context) -> None:
    last = ctx.state(_LastPass)
    annotations = {key: value.strip() for key, value in ctx.cluster.annotations.items() if "etcd" in key.lower()}
    hashes = {key: digest(value) for key, value in annotations.items()}
    changed = [key for key in sorted(hashes) if hashes[key] != last.hashes.get(key)]
    for key in changed[: len(KINDS)]:  # a tenant can set thousands
        if warning := _warning(key, annotations[key], last.handled):
            await ctx.event(*warning, warning=True)
    last.hashes = hashes
    last.handled = ctx.cluster.requests


def _warning(key: str, value: str, handled: RequestLog) -> tuple[str, str] | None:
    """The reason and the message."""
    kind = _KEYS.get(key)
    if not kind:
        prefix, _, name = key.lower().rpartition("/")
        meant = get_close_matches(name, KINDS, n=1)
        if not (prefix == GROUP or name in KINDS):
            return None
        advice = f"Did you mean {GROUP}/{meant[0]}?" if meant else f"The requests are: {', '.join(KINDS)}."
        return "UnknownRequest", f"The annotation {key} is no request, so nothing is done. {advice}"
    if is_too_long(kind, value):
        return "RequestRefused", f"{key}: the value is longer than {LONGEST} characters."
    if handled.has(kind, value):
        how = "give it another id" if kind == "restore-keys" else "end it with a new comment, such as #2"
        return "RequestIgnored", f"{key}: this value has been used, and each runs only once. To repeat it, {how}."
    return None
