"""The port to a store."""

from collections.abc import Callable

from backup.store.bucket import Store
from backup.store.s3 import Settings

Stores = Callable[[Settings, str, bool], Store]
"""Opens a store, confined to a path. The last argument says whether its objects are under Object Lock."""
