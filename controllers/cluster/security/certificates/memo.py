"""Remembers what was found in a Secret, without holding on to the Secret."""

import hashlib
import pickle
from collections import OrderedDict
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")
_BUDGET = 8 * 2**20  # characters in the results of one function


def memo(function: Callable[[*Arguments], Result]) -> Callable[[*Arguments], Result]:
    """Like lru_cache, but by the hash of the arguments and within a size."""
    known: OrderedDict[bytes, tuple[Result, int]] = OrderedDict()
    total = 0

    def remembering(*arguments: *Arguments) -> Result:
        nonlocal total
        key = hashlib.sha256(pickle.dumps(arguments)).digest()
        if key in known:
            known.move_to_end(key)
            return known[key][0]
        result = function(*arguments)
        size = len(repr(result)) + 100
        known[key] = result, size
        total += size
        while total > _BUDGET:
            _, (_, freed) = known.popitem(last=False)
            total -= freed
        return result

    return remembering
