"""The public names of labels and annotations, and what is fixed in every Pod."""

GROUP = "etcd.aenix.io"
API_VERSION = f"{GROUP}/v1alpha1"

INSTANCE = "app.kubernetes.io/instance"
MANAGED = {"app.kubernetes.io/managed-by": "etcd-operator"}
MADE_FOR = f"{GROUP}/made-for"
"""Marks our objects also after they have lost their owner reference."""
SERVING = f"{GROUP}/serving"
"""The client Service selects it. It is "false" on a member while that is defragmented."""
TEMPLATE = f"{GROUP}/template"
"""On a Pod: the hash of all that it must restart for."""
STAGE = "stage-"
"""With an epoch, this names the ephemeral container that builds its data."""
DRAIN_SECONDS = 2
"""How long a member gets to leave the Service. No API says when every node has caught up; kube-proxy takes 1 s."""

CONTROLLER_DOWN = "ControllerDown"
"""The one reason of BackupReady that the cluster controller gives."""

ORDINALS = range(9)
"""The ordinals that a member can have."""

CLIENT_PORT = 2379
PEER_PORT = 2380
METRICS_PORT = 2381
VOLUME_PATH = "/var/run/etcd"
DATA_DIRECTORY = "default.etcd"

DEFAULT_REQUESTS = {"cpu": "50m", "memory": "256Mi"}
CONFINED = {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
