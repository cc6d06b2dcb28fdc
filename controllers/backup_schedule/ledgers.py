"""Each cluster's ledger of its stores, which all loops share."""

from collections import defaultdict
from dataclasses import dataclass, field

from backup.store.ledger import Ledger
from controllers.runtime.context import Context


@dataclass
class _Ledgers:
    by_uid: defaultdict[str, Ledger] = field(default_factory=lambda: defaultdict(Ledger))


def ledger(ctx: Context) -> Ledger:
    return ctx.shared_state(_Ledgers).by_uid[ctx.cluster.uid]


def forget(ctx: Context) -> None:
    ctx.shared_state(_Ledgers).by_uid.pop(ctx.cluster.uid, None)
