"""Opens the kind of store that the settings name."""

from backup.store.port import Store
from backup.store.s3.locked import open_s3
from backup.store.settings import Settings


def open_store(settings: Settings, within: str, locked: bool) -> Store:
    if not settings.account:
        return open_s3(settings, within, locked)
    from backup.store.azure.container import AzureStore  # only its users pay for the SDK in memory

    return AzureStore(settings, within)
