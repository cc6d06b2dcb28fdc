"""Gives new data today's login and users, so that no member ever serves it with others."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import bcrypt
from aetcd.rpc import auth_pb2
from pydantic import Field

from backup.errors import BackupRefused
from backup.format.bolt import Database, Record, write_snapshot
from backup.format.layout import FIRST_FORMAT, Document
from common.etcd.endpoint import Access
from common.etcd.users import ROLE_PREFIX, WantedUser
from common.gate import LOGIN_FILE

COST = 10  # of bcrypt, as in etcd
_NO_HASH = b"!"
"""No password fits it. Unlike a user that was made without a password, this one can be given one later."""

Buckets = dict[bytes, list[Record]]


class User(Document):
    name: str
    password: str | None = Field(None, repr=False)
    """Empty for a login by certificate. With None its Secret cannot be read, and nobody logs in as this user."""
    permissions: tuple[tuple[str, str, str], ...] = ()
    """The key and the end of its range in hexadecimal, and the access."""


class Login(Document):
    format: int = FIRST_FORMAT
    id: str = ""
    """The salts come from this, so that every member writes the same hashes."""
    password: str = Field("", repr=False)
    """Root's."""
    user: str = ""
    """The common name of the operator's client certificate."""
    enables: bool = False
    """Authentication is turned on if the data has it off. It is never turned off."""
    users: tuple[User, ...] | None = None
    """The listed users. With None the data keeps its own."""


def login_for(access: Access, id: str, enables: bool = False, users: Mapping[str, WantedUser] | None = None) -> Login:
    listed = None if users is None else tuple(_listed(name, user) for name, user in sorted(users.items()))
    return Login(id=id, password=access.password, user=access.common_name, enables=enables, users=listed)


def _listed(name: str, user: WantedUser) -> User:
    permissions = tuple((key.hex(), end.hex(), access) for (key, end), access in sorted(user.permissions.items()))
    return User(name=name, password=user.password, permissions=permissions)


def mounted_login(directory: Path, id: str) -> Login | None:
    """None until the kubelet has delivered the one with this ID."""
    try:
        login = Login.parse((directory / LOGIN_FILE).read_bytes(), "the login")
    except FileNotFoundError:
        return None
    return login if login.id == id else None


def add_login(source: Path, login: Login, target: Path) -> Path:
    """Returns the file that has the login. The source is deleted, so that the disk does not hold both for long."""
    with source.open("rb") as file:
        database = Database(file)
        changed = with_login(auth_buckets(database), login)
        if not changed:
            return source
        write_snapshot(target, {**{name: database.records(name) for name in database.buckets}, **changed})
    source.unlink()
    return target


def auth_buckets(database: Database) -> Buckets:
    return {name: list(database.records(name)) for name in (b"auth", b"authUsers", b"authRoles")}


def has_auth(buckets: Buckets) -> bool:
    return (b"authEnabled", b"\1") in buckets[b"auth"]


def with_login(buckets: Buckets, login: Login) -> Buckets:
    """The buckets that take the place of these, or none if nothing changes."""
    if not (has_auth(buckets) or login.enables):
        return {}
    users = dict(buckets[b"authUsers"])
    roles = dict(buckets[b"authRoles"])
    _set_root(users, login)
    if login.users is not None:
        _drop_listed_users(users, roles, login)
        for user in login.users:
            _add_user(users, roles, user, login)
    changed = {b"authUsers": sorted(users.items()), b"authRoles": sorted(roles.items())}
    if has_auth(buckets) and changed.items() <= buckets.items():
        return {}
    revision = int.from_bytes(dict(buckets[b"auth"]).get(b"authRevision", b"")) + 1
    return changed | {b"auth": [(b"authEnabled", b"\1"), (b"authRevision", revision.to_bytes(8))]}


def _set_root(users: dict[bytes, bytes], login: Login) -> None:
    """The operator must be able to log in, or it could not run the cluster."""
    if login.password:
        root = auth_pb2.User(name=b"root", password=_hash(login, "root", login.password), roles=["root"])
        users[b"root"] = root.SerializeToString()
    elif not login.user:
        why = "the backup has authentication on, but spec.security has no rootPasswordSecret or clientSecret"
        raise BackupRefused(why)
    elif "root" in auth_pb2.User.FromString(users.get(login.user.encode(), b"")).roles:
        return
    elif login.user == "root":
        users[b"root"] = auth_pb2.User(name=b"root", password=_NO_HASH, roles=["root"]).SerializeToString()
    else:
        why = f"the backup has authentication on, and the client certificate's user {login.user!r} is not root"
        raise BackupRefused(why)


def _drop_listed_users(users: dict[bytes, bytes], roles: dict[bytes, bytes], login: Login) -> None:
    prefix = ROLE_PREFIX.encode()
    once_listed = {role.removeprefix(prefix) for role in roles if role.startswith(prefix)}
    for name in once_listed - {b"root", login.user.encode()}:
        users.pop(name, None)
        del roles[prefix + name]


def _add_user(users: dict[bytes, bytes], roles: dict[bytes, bytes], user: User, login: Login) -> None:
    name = user.name.encode()
    role = auth_pb2.Role(name=ROLE_PREFIX.encode() + name)
    for key, end, access in user.permissions:
        role.keyPermission.add(permType=access, key=bytes.fromhex(key), range_end=bytes.fromhex(end))
    roles[role.name] = role.SerializeToString()
    users.pop(name, None)
    if user.password is not None:
        password = _hash(login, user.name, user.password) if user.password else b""
        options = auth_pb2.UserAddOptions(no_password=not user.password)
        stored = auth_pb2.User(name=name, password=password, roles=[role.name.decode()], options=options)
        users[name] = stored.SerializeToString()


def _hash(login: Login, name: str, password: str) -> bytes:
    salt = hashlib.sha256(f"{login.id} {name}".encode()).hexdigest()[:21]
    return bcrypt.hashpw(password.encode(), f"$2b${COST:02}${salt}.".encode())
