"""The flags that each minor version of etcd has, apart from those that the operator owns, and what they take."""

from functools import cache
from typing import NamedTuple


class Kind(NamedTuple):
    pattern: str
    """Of the values that etcd takes."""
    description: str


_GO_DURATION = r"[-+]?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|\u00b5s|\u03bcs|ms|s|m|h))+)"
SWITCH = Kind(r"|[01tTfF]|true|True|TRUE|false|False|FALSE", "true or false")
NUMBER = Kind(r"[-+]?([0-9_]+|0[xX][0-9a-fA-F_]+)", "a whole number without a unit")
DURATION = Kind(_GO_DURATION, "a duration such as 500ms, 30s or 24h")
RETENTION = Kind(f"[0-9]+|{_GO_DURATION}", "a number, or a duration such as 30m or 24h")
LEVEL = Kind(r"(?i:debug|info|warn|warning|error|dpanic|panic|fatal)", "debug, info, warn, error, panic or fatal")
MODE = Kind(r"periodic|revision", "periodic or revision")
TEXT = Kind(r"(?s:.+)", "a value")

_FLAGS: dict[tuple[str, ...], dict[Kind, str]] = {
    ("3.5", "3.6", "3.7"): {
        DURATION: """
            backend-batch-interval grpc-keepalive-interval grpc-keepalive-min-time grpc-keepalive-timeout
            raft-read-timeout raft-write-timeout
        """,
        LEVEL: "log-level",
        MODE: "auto-compaction-mode",
        NUMBER: """
            auth-token-ttl backend-batch-limit bcrypt-cost election-timeout heartbeat-interval max-request-bytes
            max-snapshots max-txn-ops max-wals quota-backend-bytes self-signed-cert-validity snapshot-count
        """,
        RETENTION: "auto-compaction-retention",
        SWITCH: """
            enable-grpc-gateway enable-log-rotation enable-pprof initial-election-tick-advance pre-vote
            socket-reuse-address socket-reuse-port unsafe-no-fsync
        """,
        TEXT: """
            auth-token backend-bbolt-freelist-type cipher-suites client-cert-allowed-hostname client-crl-file cors
            host-whitelist listen-client-http-urls log-outputs log-rotation-config-json logger max-concurrent-streams
            metrics peer-cert-allowed-cn peer-cert-allowed-hostname peer-crl-file tls-max-version tls-min-version
            v2-deprecation
        """,
    },
    ("3.5", "3.6"): {
        DURATION: """
            experimental-compact-hash-check-time experimental-compaction-sleep-interval
            experimental-corrupt-check-time experimental-downgrade-check-time experimental-warning-apply-duration
            experimental-watch-progress-notify-interval
        """,
        NUMBER: """
            experimental-bootstrap-defrag-threshold-megabytes experimental-compaction-batch-limit
            experimental-distributed-tracing-sampling-rate experimental-snapshot-catchup-entries
        """,
        SWITCH: """
            experimental-compact-hash-check-enabled experimental-enable-distributed-tracing
            experimental-enable-lease-checkpoint experimental-enable-lease-checkpoint-persist
            experimental-initial-corrupt-check experimental-memory-mlock
            experimental-peer-skip-client-san-verification experimental-stop-grpc-service-on-defrag
            experimental-txn-mode-write-with-shared-buffer
        """,
        TEXT: """
            experimental-distributed-tracing-address experimental-distributed-tracing-instance-id
            experimental-distributed-tracing-service-name
        """,
    },
    ("3.6", "3.7"): {
        DURATION: """
            compact-hash-check-time compaction-sleep-interval corrupt-check-time downgrade-check-time
            warning-apply-duration warning-unary-request-duration watch-progress-notify-interval
        """,
        NUMBER: """
            bootstrap-defrag-threshold-megabytes compaction-batch-limit distributed-tracing-sampling-rate max-learners
            snapshot-catchup-entries
        """,
        SWITCH: "enable-distributed-tracing memory-mlock peer-skip-client-san-verification",
        TEXT: """
            distributed-tracing-address distributed-tracing-instance-id distributed-tracing-service-name feature-gates
            log-format
        """,
    },
    ("3.5",): {
        SWITCH: "enable-v2",
        TEXT: "experimental-enable-v2v3",
    },
    ("3.6",): {
        DURATION: "experimental-warning-unary-request-duration",
    },
}


@cache
def known_flags(series: str) -> dict[str, Kind]:
    groups = (group for versions, group in _FLAGS.items() if series in versions)
    return {name: kind for group in groups for kind, names in group.items() for name in names.split()}
