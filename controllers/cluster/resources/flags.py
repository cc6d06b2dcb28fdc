"""etcd's command line."""

import json
import re

from common.api.cluster import Cluster
from common.api.names import CLIENT_PORT, DATA_DIRECTORY, METRICS_PORT, PEER_PORT, VOLUME_PATH
from common.api.record import Record
from common.api.spec import Spec
from common.errors import SpecError
from common.etcd import wal
from common.etcd.flags import SKIP_ADDRESS_CHECK, peers_by_name
from common.etcd.versions import Version
from common.gate import TLS_PATH
from common.kube.quantity import parse_quantity
from controllers.cluster.plan.desired import default_quota

OWNED = re.compile(
    r"name|(data|wal)-dir|config-file|force-new-cluster.*|strict-reconfig-check|discovery.*|proxy.*"
    r"|initial-(cluster.*|advertise-peer-urls)|listen-(peer|client|metrics)-urls|advertise-client-urls"
    r"|(peer-)?((client-)?(cert|key)-file|trusted-ca-file|client-cert-auth|auto-tls)"
)
# Each feature gate of 3.6, with its flag in 3.5, the release that brought that, and its value.
_FEATURES = {
    # Members that start together wait 7 s for each other's hash. Initial members skip that: their data is one file.
    "InitialCorruptCheck": ("experimental-initial-corrupt-check", Version(3, 5, 0), "$(SETTLED)"),
    "CompactHashCheck": ("experimental-compact-hash-check-enabled", Version(3, 5, 5), "true"),
    "StopGRPCServiceOnDefrag": ("experimental-stop-grpc-service-on-defrag", Version(3, 5, 14), "true"),
}


def user_options(spec: Spec) -> dict[str, str]:
    """Raises SpecError."""
    options: dict[str, str] = {}
    for key, value in spec.options.items():
        name, field = key.strip().lstrip("-"), f"spec.options.{key}"
        if not re.fullmatch(r"[a-z0-9][a-z0-9-]*", name):
            raise SpecError(field, "this is not the name of a flag; write it like snapshot-count")
        if OWNED.fullmatch(name):
            raise SpecError(field, "the operator owns this flag")
        if isinstance(value, dict | list):
            raise SpecError(field, "the value must be a string, a number or a boolean")
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        text = str(value).lower() if isinstance(value, bool) else "" if value is None else str(value).strip()
        if name == "quota-backend-bytes" and not text:  # the aenix operator's way to ask for the default
            continue
        try:
            text = str(parse_quantity(text)) if name.endswith("-bytes") else text
        except ValueError as error:
            raise SpecError(field, str(error)) from None
        if options.setdefault(name, text) != text:
            raise SpecError(field, "this flag is given twice, with different values")
    if options.get("auto-compaction-mode") == "revision" and "auto-compaction-retention" not in options:
        raise SpecError("spec.options.auto-compaction-mode", "without auto-compaction-retention nothing is compacted")
    return options


def arguments(cluster: Cluster, record: Record) -> list[str]:
    options = user_options(cluster.spec)
    tls = cluster.tls
    flags = _defaults(Version.parse(record.version), options)
    flags["quota-backend-bytes"] = str(default_quota(record))
    flags |= _log_limits(cluster.spec, parse_quantity(record.usable_size))
    if record.inherited and record.inherited.compaction and "auto-compaction-retention" in flags:
        flags["auto-compaction-retention"] = record.inherited.compaction
    if peer_name := required_peer_name(cluster, record):
        flags |= _peer_checks(Version.parse(record.version), peer_name, options)
    gates = ",".join(filter(None, (flags.get("feature-gates"), options.get("feature-gates"))))
    flags |= options | ({"feature-gates": gates} if gates else {})

    member, peer = cluster.declared_identity("$(POD_NAME)"), record.peer_tls
    peer_url = peer.url(member.peer_url)
    # etcd tells the two apart by a connection's first bytes.
    schemes = ("http", "https") if tls.server_secret and tls.allow_plaintext else (member.client_url.partition(":")[0],)
    flags |= {
        "name": "$(POD_NAME)",
        "data-dir": f"{VOLUME_PATH}/{DATA_DIRECTORY}",
        "listen-client-urls": ",".join(f"{scheme}://0.0.0.0:{CLIENT_PORT}" for scheme in schemes),
        "listen-peer-urls": f"{peer.scheme}://0.0.0.0:{PEER_PORT}",
        "listen-metrics-urls": f"http://0.0.0.0:{METRICS_PORT}",
        "advertise-client-urls": member.client_url,
        "initial-advertise-peer-urls": peer_url,
        # Never `new`, and without a permit no peer to ask: on an empty directory etcd can only exit.
        "initial-cluster-state": "existing",
        "initial-cluster": f"$(POD_NAME)={peer_url}$(PEERS)",
    }
    if peer.certificate in ("SelfSigned", "Unverified"):
        flags["peer-auto-tls"] = "true"
    peer_secret = peer.certificate == "Secret"
    for prefix, side, secret in (("peer-", "peer", peer_secret), ("", "server", tls.server_secret)):
        if secret:
            flags[f"{prefix}cert-file"] = f"{TLS_PATH}/{side}/tls.crt"
            flags[f"{prefix}key-file"] = f"{TLS_PATH}/{side}/tls.key"
    for prefix, side, secret in (("peer-", "peer", peer_secret), ("", "client", tls.client_secret)):
        if secret:
            flags |= {f"{prefix}trusted-ca-file": f"{TLS_PATH}/{side}-ca/ca.crt", f"{prefix}client-cert-auth": "true"}
    # Flags without a value go last: one that does need a value would take the next argument for it.
    bare = [f"--{name}" for name, value in sorted(flags.items()) if not value]
    return [f"--{name}={value}" for name, value in sorted(flags.items()) if value] + bare


def required_peer_name(cluster: Cluster, record: Record) -> str:
    """It is empty unless the members check a peer certificate that is issued for them."""
    is_issued = (cluster.tls.peer_secret or record.tls.peer_secret) == cluster.issued.peer
    return cluster.issued.peer_common_name if is_issued and record.peer_tls.certificate == "Secret" else ""


def _peer_checks(version: Version, common_name: str, options: dict[str, str]) -> dict[str, str]:
    if "peer-cert-allowed-hostname" in options:
        why = "it cannot be combined with the peer certificate that the operator issues"
        raise SpecError("spec.options.peer-cert-allowed-hostname", why)
    flags = peers_by_name(version.series, common_name)
    # 3.6 refuses a setting that is given in both spellings.
    is_given = any(name.endswith(SKIP_ADDRESS_CHECK) for name in options)
    return {name: value for name, value in flags.items() if not (is_given and name.endswith(SKIP_ADDRESS_CHECK))}


def _log_limits(spec: Spec, volume: int) -> dict[str, str]:
    flags = {"snapshot-count": str(wal.snapshot_count(volume))}
    # etcd exits if it gets a flag beside its variable.
    may_have_variable = re.search("ETCD_MAX_WALS|envFrom", json.dumps(spec.pod_template.spec))
    if wal.max_wals(volume) < wal.USUAL_FILES and not may_have_variable:
        flags["max-wals"] = str(wal.max_wals(volume))
    return flags


def _defaults(version: Version, options: dict[str, str]) -> dict[str, str]:
    flags: dict[str, str] = {}
    if options.get("auto-compaction-mode", "periodic") == "periodic":
        flags |= {"auto-compaction-mode": "periodic", "auto-compaction-retention": "30m"}
    if version.series == "3.5":
        flags["experimental-watch-progress-notify-interval"] = "5s"
        return flags | {flag: value for flag, since, value in _FEATURES.values() if version >= since}
    # 3.6 refuses a setting that is given in both spellings.
    if "experimental-watch-progress-notify-interval" not in options:
        flags["watch-progress-notify-interval"] = "5s"
    gates = ",".join(f"{gate}={value}" for gate, (flag, _, value) in _FEATURES.items() if flag not in options)
    return flags | ({"feature-gates": gates} if gates else {})
