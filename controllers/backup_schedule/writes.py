"""Counts what the loops write to a cluster's folder, so that a listing from before a write is known to be old."""

from collections import Counter
from dataclasses import dataclass, field

from controllers.runtime.context import Context


@dataclass
class _Writes:
    by_uid: Counter[str] = field(default_factory=Counter)


def note(ctx: Context) -> None:
    ctx.shared_state(_Writes).by_uid[ctx.cluster.uid] += 1


def count(ctx: Context) -> int:
    return ctx.shared_state(_Writes).by_uid[ctx.cluster.uid]


def forget(ctx: Context) -> None:
    ctx.shared_state(_Writes).by_uid.pop(ctx.cluster.uid, None)
