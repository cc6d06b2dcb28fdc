"""All that a process of the operator is handed of the world."""

from dataclasses import dataclass

from backup.store.port import Stores
from common.kube.client import Kube
from common.ports import Clock, Dialer, Gates, KubeEvents, MemberMetrics, Randomness


@dataclass(frozen=True)
class Ports:
    clock: Clock
    randomness: Randomness
    kube: Kube
    events: KubeEvents
    etcd: Dialer
    gates: Gates
    metrics: MemberMetrics
    stores: Stores
