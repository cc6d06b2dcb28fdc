"""Reads spec.security.users, with the Secrets that it names."""

from dataclasses import dataclass

from common.api.cluster import Cluster
from common.api.spec import User
from common.api.tls import PEER_PREFIX
from common.errors import SpecError
from common.etcd.endpoint import Access
from common.etcd.users import Permissions, WantedUser
from common.keys import prefix_end, unescape
from common.kube.client import Kube
from common.kube.credentials import read_password


@dataclass(frozen=True)
class ListedUsers:
    wanted: dict[str, WantedUser]
    faults: list[str]


def own_names(access: Access) -> set[str]:
    return {"root", access.common_name}


async def read_users(kube: Kube, cluster: Cluster, access: Access) -> ListedUsers:
    """Raises SpecError if the spec is too large."""
    cluster.check_size()
    listed = ListedUsers({}, [])
    for index, user in enumerate(cluster.spec.security.users):
        field = f"spec.security.users[{index}]"
        password = None
        if user.name.startswith(PEER_PREFIX):
            listed.faults.append(f"{field}.name: names that begin with {PEER_PREFIX} are kept for the members.")
            continue
        if user.name in own_names(access):
            why = f"the operator itself logs in as {user.name!r}, so that user is left alone"
            listed.faults.append(f"{field}.name: {why}.")
            continue
        try:
            secret = user.password_secret
            password = secret and await read_password(kube, cluster, secret, f"{field}.passwordSecret")
        except SpecError as error:
            listed.faults.append(f"{error}.")
        listed.wanted[user.name] = WantedUser(permissions_of(user), password)
    return listed


def permissions_of(user: User) -> Permissions:
    merged: dict[tuple[bytes, bytes], str] = {}
    for permission in user.permissions:
        key = unescape(permission.prefix or permission.key)
        access = permission.access.upper()
        span = (key, prefix_end(key) if permission.prefix else b"")
        merged[span] = access if merged.get(span, access) == access else "READWRITE"
    return merged
