"""What a spec and its Secrets say of a store."""

import os
from dataclasses import dataclass, field

from backup.store.protection import Protection


@dataclass(frozen=True)
class Settings:
    bucket: str
    """At Azure, the container."""
    endpoint: str = ""
    region: str = ""
    path_style: bool | None = None
    credentials: tuple[str, str, str] | None = field(default=None, repr=False)
    """Key ID, secret key and session token; at Azure the account, its key and a SAS, of which one is empty.

    None stands for the process's own cloud identity.
    """
    ca: str = field(default="", repr=False)
    timeout: float = 30
    """For one read. A call may lose twice this much time in all, which leaves room for a retry."""
    tenant: str = field(default="", compare=False)
    """The namespace whose share of the threads and caches these settings use."""
    protection: Protection = Protection()  # noqa: RUF009 (it is frozen)
    account: str = ""
    """The storage account, if the store is Azure's."""

    @property
    def url(self) -> str:
        endpoint = self.endpoint.strip().rstrip("/")
        return endpoint if not endpoint or "://" in endpoint else f"https://{endpoint}"

    @property
    def bucket_in_path(self) -> bool:
        return bool(self.url) if self.path_style is None else self.path_style


def ambient_endpoint() -> str:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL", "")
