"""The certificates that a cluster is to be issued."""

import re
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Literal
from urllib.parse import urlsplit

from common.api.cluster import Cluster
from common.api.names import CLIENT_PORT
from common.api.spec import User
from common.api.tls import PEER_PREFIX
from common.digest import digest

LONGEST_COMMON_NAME = 64
_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_DOMAIN = ".cluster.local"


@dataclass(frozen=True)
class Leaf:
    kind: Literal["peer", "server", "client", "user"]
    secret: str
    common_name: str = ""
    dns_names: tuple[str, ...] = ()
    addresses: tuple[str, ...] = ()
    endpoints: str = ""
    """What the Secret tells a client to dial."""

    @property
    def is_for_members(self) -> bool:
        return self.kind in ("peer", "server")


@dataclass(frozen=True)
class Wanted:
    leaves: list[Leaf]
    faults: list[str]


def wanted_leaves(cluster: Cluster, peers_admit_clients: bool = False) -> Wanted:
    """Users come first, so the administrator's Secret shows that a step has been taken for all of them."""
    issued = cluster.issued
    record = cluster.status.record
    names = issued.secrets_in(cluster.tls_choice(record).wanted) | issued.secrets_in(record.tls)
    wanted = Wanted([], [])
    if issued.server in names and peers_admit_clients and cluster.spec.security.users:
        why = "spec.security.tls.peerSecret: the peers trust the clients' CA, so a user's certificate could talk Raft"
        wanted.faults.append(f"{why}. Give the peers a CA of their own, or set spec.options.peer-cert-allowed-cn.")
    elif issued.server in names:
        for index, user in enumerate(cluster.spec.security.users):
            _add_user(cluster, wanted, user, f"spec.security.users[{index}].name")
    if issued.peer in names:
        wanted.leaves.append(Leaf("peer", issued.peer, issued.peer_common_name, (cluster.host("*"),)))
    if issued.server in names:
        _add_server(cluster, wanted)
        wanted.leaves.append(Leaf("client", issued.client, "root", endpoints=_endpoints(cluster)))
    return wanted


def user_secret(cluster: str, user: str) -> str:
    """A name that Kubernetes would refuse is simplified, and gets a hash that keeps it apart from others."""
    name = f"{cluster}-user-{user}"
    if len(name) <= 253 and re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*", name):
        return name
    return f"{cluster}-user-{re.sub('[^a-z0-9]+', '-', user.lower())[:64]}-{digest(user)[:8]}"


def _add_user(cluster: Cluster, wanted: Wanted, user: User, field: str) -> None:
    """etcd's HTTP API refuses a certificate that has a common name, and only a user without a password needs one."""
    common_name = "" if user.password_secret else user.name
    secret = user_secret(cluster.name, user.name)
    if user.name == "root" or user.name.startswith(PEER_PREFIX):
        return  # UsersReady says why
    if len(common_name.encode()) > LONGEST_COMMON_NAME:
        why = f"a certificate's name has at most {LONGEST_COMMON_NAME} bytes; shorten it, or add a passwordSecret"
        wanted.faults.append(f"{field}: {why}.")
    elif any(leaf.secret == secret for leaf in wanted.leaves):
        wanted.faults.append(f"{field}: an earlier user has the Secret {secret}, so choose another name.")
    elif _is_confined(cluster, secret):
        wanted.leaves.append(Leaf("user", secret, common_name, endpoints=_endpoints(cluster)))


def _is_confined(cluster: Cluster, secret: str) -> bool:
    """Until authentication is on, a user's certificate would reach every key. New data starts with it on."""
    status = cluster.status
    is_issued = status.certificates and secret in status.certificates.secrets
    return bool(is_issued or (status.record.auth_is_on if status.record.epoch else status.record.auth))


def _add_server(cluster: Cluster, wanted: Wanted) -> None:
    """It has no common name, because the HTTP API presents it as a client, and it must be no user's."""
    names = [cluster.host("*"), cluster.host("*") + _DOMAIN, "localhost"]
    for service in (cluster.service_name, cluster.headless_name):
        full = f"{service}.{cluster.namespace}.svc"
        names += [service, f"{service}.{cluster.namespace}", full, full + _DOMAIN]
    addresses = ["127.0.0.1", "::1"]
    for index, text in enumerate(cluster.spec.security.tls.extra_names):
        if address := _address(text):
            addresses.append(address)
        elif name := _dns_name(text):
            names.append(name)
        else:
            wanted.faults.append(f"spec.security.tls.extraNames[{index}]: {text!r} is no DNS name and no address.")
    leaf = Leaf("server", cluster.issued.server, "", tuple(sorted(set(names))), tuple(sorted(set(addresses))))
    wanted.leaves.append(leaf)


def _host(text: str) -> str:
    """People also paste a URL, or a name with its port."""
    if "://" not in text and "/" in text:  # a range of addresses, or a path
        return ""
    with suppress(ValueError):
        return urlsplit(text.strip() if "://" in text else f"//{text.strip()}").hostname or ""
    return ""


def _address(text: str) -> str:
    for candidate in (text.strip(), _host(text)):
        with suppress(ValueError):
            return str(ip_address(ip_address(candidate).packed))
    return ""


def _dns_name(text: str) -> str:
    try:
        name = _host(text).removesuffix(".").encode("idna").decode()
    except UnicodeError:
        return ""
    is_valid = len(name) <= 253 and re.fullmatch(rf"(\*\.)?{_LABEL}(\.{_LABEL})*", name)
    return name if is_valid and not name.rpartition(".")[2].isdecimal() else ""


def _endpoints(cluster: Cluster) -> str:
    ports = cluster.spec.service_template.spec.get("ports")
    named = (port for port in ports if isinstance(port, dict)) if isinstance(ports, list) else ()
    port = next((port.get("port") for port in named if port.get("name") == "client"), None) or CLIENT_PORT
    return f"https://{cluster.service_name}.{cluster.namespace}.svc:{port}"
