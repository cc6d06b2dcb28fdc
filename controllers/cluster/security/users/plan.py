"""The changes that make etcd's users equal to the listed ones. No I/O.

Each listed user has one role, whose name marks the user as ours also in a backup and in a clone. The role is made first
and deleted last. Rights are taken away before any are given, so stopping at any change leaves nobody with more.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from aetcd.rpc import auth_pb2, rpc_pb2
from google.protobuf.message import Message

from common.api.spec import User
from common.keys import prefix_end, unescape

ROLE_PREFIX = "etcd-operator:"
Permissions = Mapping[tuple[bytes, bytes], str]
"""READ, WRITE or READWRITE, by the key and the end of its range."""


@dataclass(frozen=True)
class WantedUser:
    permissions: Permissions
    password: str | None = field(default=None, repr=False)
    """Empty for a login by certificate. None while its Secret cannot be read."""


@dataclass(frozen=True)
class ObservedUser:
    roles: frozenset[str] | None = None
    """None if the user does not exist."""
    permissions: Permissions | None = None
    """Those of its own role. None if that does not exist."""
    password: Literal["same", "other", "none"] = "none"


def permissions_of(user: User) -> Permissions:
    merged: dict[tuple[bytes, bytes], str] = {}
    for permission in user.permissions:
        key = unescape(permission.prefix or permission.key)
        access = permission.access.upper()
        span = (key, prefix_end(key) if permission.prefix else b"")
        merged[span] = access if merged.get(span, access) == access else "READWRITE"
    return merged


def changes(name: str, wanted: WantedUser | None, observed: ObservedUser) -> Iterator[Message]:
    role = ROLE_PREFIX + name
    roles = observed.roles
    granted = observed.permissions or {}
    if not wanted:
        if roles is not None:
            yield rpc_pb2.AuthUserDeleteRequest(name=name)
        yield rpc_pb2.AuthRoleDeleteRequest(role=role)
        return
    if observed.permissions is None:
        yield rpc_pb2.AuthRoleAddRequest(name=role)
    for other in sorted((roles or frozenset()) - {role}):
        yield rpc_pb2.AuthUserRevokeRoleRequest(name=name, role=other)
    for key, end in (span for span, access in granted.items() if wanted.permissions.get(span) != access):
        yield rpc_pb2.AuthRoleRevokePermissionRequest(role=role, key=key, range_end=end)
    if wanted.password is None:
        return  # whoever has an earlier password gains nothing

    # etcd can neither give a password to a user that was made without one, nor take one away.
    if roles is not None and bool(wanted.password) == (observed.password == "none"):
        yield rpc_pb2.AuthUserDeleteRequest(name=name)
        roles = None
    if roles is None:
        options = auth_pb2.UserAddOptions(no_password=not wanted.password)
        yield rpc_pb2.AuthUserAddRequest(name=name, password=wanted.password, options=options)
    elif observed.password == "other":
        yield rpc_pb2.AuthUserChangePasswordRequest(name=name, password=wanted.password)
    for (key, end), access in wanted.permissions.items():
        if granted.get((key, end)) != access:
            permission = auth_pb2.Permission(permType=access, key=key, range_end=end)
            yield rpc_pb2.AuthRoleGrantPermissionRequest(name=role, perm=permission)
    if role not in (roles or ()):
        yield rpc_pb2.AuthUserGrantRoleRequest(user=name, role=role)
