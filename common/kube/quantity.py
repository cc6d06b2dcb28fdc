"""Sizes, as Kubernetes spells them."""

import re
from decimal import Decimal
from functools import lru_cache
from math import ceil

from kubernetes.utils import quantity

from common.units import QUANTITY


def parse_quantity(text: str | int) -> int:
    """Rounded up to whole bytes. The API server writes 1.1Gi in thousandths, with an m."""
    if not re.fullmatch(f"{QUANTITY}|[0-9]{{1,25}}m", size := str(text).strip()):  # the library would take 1e999999
        raise ValueError(f"{text!r} is not a size; write it like 10Gi or 500M")
    return _bytes(size)


@lru_cache(maxsize=64)
def _bytes(size: str) -> int:
    return ceil(Decimal(quantity.parse_quantity(size)))
