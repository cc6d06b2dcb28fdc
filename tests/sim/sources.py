"""Members that someone else runs: the aenix operator's, and a plain StatefulSet."""

from common.api.names import MANAGED
from common.etcd.versions import DEFAULT

AENIX_VERSION = "v3.5.12"


def aenix(world, user, **spec):
    """What the aenix operator v0.4.5 leaves behind, with the EtcdCluster that it ran."""
    user.apply(**spec)
    labels = user.cluster.selector | MANAGED
    flags = ["--peer-auto-tls", f"--quota-backend-bytes={int(0.95 * 2**32)}", "--auto-compaction-retention=5m"]
    owners = [user.cluster.owner_reference]
    persistent = user.cluster.spec.is_persistent
    _create(world, user, user.name, labels, AENIX_VERSION, "https", flags, owners, persistent, spec.get("replicas", 3))


def plain(world, user, version=str(DEFAULT), persistent=True, size=3, flags=()):
    """Returns what selects its Pods in a spec."""
    user.source_name = "old"
    _create(world, user, user.source_name, user.source_labels, version, "http", flags, [], persistent, size)
    return {"podSelector": user.source_labels}


def _create(world, user, name, labels, version, scheme, flags, owners, persistent, size):
    def url(member, scheme=scheme, port=2380):
        return f"{scheme}://{member}.{name}-headless.{user.namespace}.svc:{port}"

    def create(kind, own_name, **rest):
        metadata = {"name": own_name, "namespace": user.namespace, "labels": labels, "ownerReferences": owners}
        world.api.create({"kind": kind, "metadata": metadata, **rest})

    members = ",".join(f"{name}-{ordinal}={url(f'{name}-{ordinal}')}" for ordinal in range(size))
    etcd = {
        "name": "etcd",
        "image": f"etcd:{version}",
        "command": ["etcd"],
        "args": [
            "--name=$(POD_NAME)",
            "--data-dir=/var/run/etcd/default.etcd",
            f"--listen-peer-urls={scheme}://0.0.0.0:2380",
            "--listen-client-urls=http://0.0.0.0:2379",
            f"--initial-advertise-peer-urls={url('$(POD_NAME)')}",
            f"--advertise-client-urls={url('$(POD_NAME)', 'http', 2379)}",
            f"--initial-cluster={members}",
            *flags,
        ],
        "env": [{"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "volumeMounts": [{"name": "data", "mountPath": "/var/run/etcd"}],
    }
    claim = {
        "metadata": {"name": "data"},
        "spec": {"resources": {"requests": {"storage": "4Gi" if owners else "16Gi"}}},
    }
    pod = {"containers": [etcd], "volumes": [] if persistent else [{"name": "data", "emptyDir": {}}]}
    if not persistent:  # nobody would heal a member that lost its Pod
        pod["tolerations"] = [{"operator": "Exists"}]
    create("Service", f"{name}-headless", spec={"clusterIP": "None", "selector": labels})
    create("Service", name, spec={"selector": labels})
    create("ConfigMap", f"{name}-cluster-state", data={})
    spec = {
        "replicas": size,
        "serviceName": f"{name}-headless",
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
        "volumeClaimTemplates": [claim] if persistent else [],
    }
    create("StatefulSet", name, spec=spec)
