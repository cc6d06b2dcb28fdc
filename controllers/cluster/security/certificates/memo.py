"""Remembers what was found in a Secret, without holding on to the Secret."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import astuple, is_dataclass
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
_BUDGET = 8 * 2**20  # characters in the results of one function


def memo(function: Callable[P, T]) -> Callable[P, T]:
    """Like lru_cache, for positional arguments, but by their hash and within a size."""
    known: OrderedDict[bytes, tuple[T, int]] = OrderedDict()
    total = 0

    @wraps(function)
    def remembering(*arguments: P.args, **options: P.kwargs) -> T:
        nonlocal total
        hash = hashlib.sha256()
        for argument in arguments:
            for part in astuple(argument) if is_dataclass(argument) and not isinstance(argument, type) else [argument]:
                hash.update(hashlib.sha256(part if isinstance(part, bytes) else repr(part).encode()).digest())
        if (key := hash.digest()) not in known:
            result = function(*arguments, **options)
            known[key] = result, len(repr(result)) + 100
            total += known[key][1]
        known.move_to_end(key)
        result = known[key][0]
        while total > _BUDGET:
            total -= known.popitem(last=False)[1][1]
        return result

    return remembering
