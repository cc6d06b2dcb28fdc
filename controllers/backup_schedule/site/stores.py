"""Calls each store by itself and all at once, so that one that is down holds up no other."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from backup.catalog.location import Location
from backup.errors import BackupError
from common.backoff import Backoff

T = TypeVar("T")
_TIMEOUT = 5


@dataclass
class Health:
    """A store that has failed is left alone for a while, and counts as silent meanwhile."""

    errors: dict[str, str] = field(default_factory=dict)
    pauses: dict[str, Backoff] = field(default_factory=lambda: defaultdict(lambda: Backoff(2, 10)))

    async def call(self, stores: Mapping[str, Location], function: Callable[[Location], T]) -> dict[str, T]:
        """The results of those that have answered."""
        results = dict[str, T]()

        async def call_one(name: str, location: Location) -> None:
            try:
                async with asyncio.timeout(_TIMEOUT):
                    results[name] = await location.run(function, location)
                self.pauses[name].reset()
            except (BackupError, TimeoutError) as error:
                self.errors[name] = str(error)[:300] or "it does not answer"
                self.pauses[name].fail(location.clock)

        due = [name for name, location in stores.items() if not self.pauses[name].remaining(location.clock)]
        await asyncio.gather(*(call_one(name, stores[name]) for name in due))
        return {name: results[name] for name in due if name in results}
