"""A listed user, in etcd's terms. Its one role marks it as the operator's, also in a backup and in a clone."""

from collections.abc import Mapping
from dataclasses import dataclass, field

ROLE_PREFIX = "etcd-operator:"
Permissions = Mapping[tuple[bytes, bytes], str]
"""READ, WRITE or READWRITE, by the key and the end of its range."""


@dataclass(frozen=True)
class WantedUser:
    permissions: Permissions
    password: str | None = field(default=None, repr=False)
    """Empty for a login by certificate. None while its Secret cannot be read."""
