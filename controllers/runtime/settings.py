"""The flags of `etcd-operator run`, and their defaults."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    identity: str
    agent_image: str
    etcd_repository: str = "gcr.io/etcd-development/etcd"
    namespaces: tuple[str, ...] = ()
    selector: str = ""
    ambient_s3: str = ""
    ambient_azure: str = ""
    max_rollouts: int = 10
    max_backups: int = 4
    max_defrags: int = 4
    leader_lease: str = "etcd-operator"
    own_namespace: str = "default"
    port: int = 8080
    lease_seconds: float = 15
    """How long a silent holder keeps a Lease. No flag sets this or the next: tests shorten them."""
    watch_seconds: int = 60
    """How long one watch request lasts, and how often a listing checks on the watch."""

    def lease_of(self, controller: str) -> str:
        """The Lease by which this install elects that controller's leader, whichever process runs it."""
        return f"{self.leader_lease}-{controller}"
