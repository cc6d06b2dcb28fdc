"""The changes that make etcd's users equal to the listed ones. No I/O.

A user's role is made first and deleted last. Rights are taken away before any are given, so stopping at any change
leaves nobody with more.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from aetcd.rpc import auth_pb2, rpc_pb2
from google.protobuf.message import Message

from common.etcd.users import ROLE_PREFIX, Permissions, WantedUser


@dataclass(frozen=True)
class ObservedUser:
    roles: frozenset[str] | None = None
    """None if the user does not exist."""
    permissions: Permissions | None = None
    """Those of its own role. None if that does not exist."""
    password: Literal["same", "other", "none"] = "none"


def loses_reads(name: str, wanted: WantedUser | None, observed: ObservedUser) -> bool:
    """The user may have a watch open that it could not open afterwards."""
    if not observed.roles:
        return False
    if observed.roles - {ROLE_PREFIX + name}:
        return True
    readable = [span for span, access in (wanted.permissions if wanted else {}).items() if access != "WRITE"]
    was_readable = (span for span, access in (observed.permissions or {}).items() if access != "WRITE")
    return not all(any(_covers(wider, span) for wider in readable) for span in was_readable)


def _covers(wider: tuple[bytes, bytes], span: tuple[bytes, bytes]) -> bool:
    """Each is a key and the end of its range. That is empty for one key, and \\0 for all that follow."""
    start, end = wider
    if not end:
        return span == wider
    last = span[1] or span[0] + b"\0"
    return start <= span[0] and (end == b"\0" or (last != b"\0" and last <= end))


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
