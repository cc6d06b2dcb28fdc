"""What the planner aims at: the spec, checked and reduced to what decisions need."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from common.api.record import Record
from common.api.spec import BootstrapRestore, Tls
from common.etcd.versions import Version
from common.kube.quantity import parse_quantity

LONGEST_TEXT = 2048
"""The limit for text that is copied into the record, which must always fit into an annotation."""
LARGEST_USEFUL_SIZE = "32Gi"
"""A quarter of it is the largest quota that etcd recommends."""


@dataclass(frozen=True)
class Window:
    """The maintenance window, as it stands now."""

    is_open: bool = False
    opening: datetime | None = None
    """When it opens next."""
    fault: str = ""


@dataclass(frozen=True)
class DesiredState:
    replicas: int = 3
    persistent: bool = True
    paused: bool = False
    standby: bool = False
    version: Version | None = None
    """None keeps what the cluster has."""
    image: str = ""
    repository: str = ""
    gate_image: str = ""
    config: str = ""
    """A hash of the rest that members must restart for. It is taken from the spec and not from the rendered
    template, so that a new operator restarts nobody."""
    config_without_quota: str = ""
    storage_class: str | None = None
    volume_size: str = "8Gi"
    """Empty if that is what is wrong with the spec."""
    max_size: str = ""
    """Empty if the volumes do not grow by themselves."""
    peer_urls: tuple[str, ...] = ()
    """By ordinal, for members that are made from this spec."""
    tls: Tls = field(default_factory=Tls)
    """The Secrets that new Pods get, whether they are named or issued."""
    tls_enabled: bool | None = None
    tls_obstacle: str = ""
    """Why those are not the Secrets that the spec asks for."""
    peer_name: str = ""
    """The only common name that members accept of a peer, if there is one."""
    quota: int = 0
    """From spec.options. It is 0 if they have none."""
    auth: bool = False
    restricts_peers: bool = True
    """The spec may have settings for connections between members, besides the certificates."""
    signs_tokens: bool = False
    """Logins give JSON Web Tokens."""
    has_password: bool = True
    """Root's, from the spec."""
    names_password: bool = True
    """The spec names a Secret for that, which may be missing."""
    replace_after: timedelta | None = None
    recover: bool = False
    """onQuorumLoss is Recover."""
    backs_up: bool = False
    own_folder: str = ""
    """A hash of where the backups go."""
    starts_empty: bool = False
    """spec.bootstrap.empty is set."""
    bootstrap_request: str = ""
    external: bool = False
    joins: bool = False
    bootstrap: BootstrapRestore | None = None
    origin: str = ""
    """A hash of where that points, with what it inherits from spec.backup."""
    requests: Mapping[str, str] = field(default_factory=dict)
    """The values of the request annotations."""
    certificate_faults: Mapping[int, str] = field(default_factory=dict)
    """By ordinal: why that member could not work with the certificates as they are."""
    annotate: str = ""
    """The kubectl command that sets an annotation on this cluster, for messages."""
    kubectl: str = "kubectl"
    """With the cluster's namespace, for messages."""
    target: str = ""
    """The cluster's name and namespace as the plugin takes them, for messages."""
    cluster_uid: str = ""
    window: Window | None = None
    invalid: str = ""
    """What is wrong with the spec. The members then stay as the record describes them, and are still healed."""
    lacks_secret: bool = False
    """That is a Secret which does not exist."""
    awaits_certificates: bool = False
    """All that is wrong is that they are yet to be issued."""

    @property
    def window_is_closed(self) -> bool:
        return self.window is not None and not self.window.is_open

    def certificate_fault(self, ordinals: Iterable[int]) -> str:
        """The first certificate fault that any of these members has."""
        return next((self.certificate_faults[i] for i in ordinals if i in self.certificate_faults), "")


def quota_for(volume_size: str) -> int:
    """A restore holds three copies at once: the old data, the download and the new. The last quarter is the log's."""
    return min(parse_quantity(volume_size), parse_quantity(LARGEST_USEFUL_SIZE)) // 4


def default_quota(record: Record) -> int:
    return max(quota_for(record.usable_size), record.inherited.quota if record.inherited else 0)
