"""Further stores in the sandbox, which Pods can reach. Each is a server of its own."""

from contextlib import contextmanager
from dataclasses import dataclass

from backup.restore.scratch import free_ports
from backup.store.opening import open_store
from backup.store.port import Store
from sandbox.layout import NODE_HOST
from tests.support import azure, s3
from tests.support.node import firewall


@dataclass
class Server:
    spec: dict
    """What names it in spec.backup or in a copy."""
    store: Store
    port: int

    def names(self, part=""):
        """Of its objects, from the cluster's namespace on."""
        prefix = self.store.within
        return {entry.key.removeprefix(prefix) for entry in self.store.scan(prefix) if part in entry.key}

    def cut_off(self):
        """Calls to it get no answer at all, as when a region is lost."""
        return firewall("input", f"tcp dport {self.port} drop")


@contextmanager
def minio(cluster, directory, prefix):
    """It makes the Secret too, with the name of the prefix."""
    (port,) = free_ports(1)
    directory.mkdir()
    with s3.minio(directory, f"{NODE_HOST}:{port}") as server:
        settings = server.new_bucket()
        secret = cluster.secret(prefix, AWS_ACCESS_KEY_ID=s3.KEY_ID, AWS_SECRET_ACCESS_KEY=s3.SECRET)
        spec = {"bucket": settings.bucket, "prefix": prefix, "endpoint": server.endpoint, "credentialsSecret": secret}
        yield Server({"s3": spec}, open_store(settings, f"{prefix}/", False), port)


@contextmanager
def azurite(cluster, directory, prefix):
    (port,) = free_ports(1)
    directory.mkdir()
    with azure.azurite(directory, NODE_HOST, port) as server:
        settings = server.new_container()
        spec = {"account": azure.ACCOUNT, "container": settings.bucket, "prefix": prefix, "endpoint": server.endpoint}
        spec["credentialsSecret"] = cluster.secret(prefix, AZURE_STORAGE_KEY=azure.KEY)
        yield Server({"azure": spec}, open_store(settings, f"{prefix}/", False), port)
