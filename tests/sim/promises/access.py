"""A stranger knocks on every port of every member: when it opens, and at each of the client's turns."""

from aetcd import rpc

from common.api.names import CLIENT_PORT
from common.etcd.endpoint import Access, Endpoint
from common.etcd.errors import EtcdError
from common.kube.pods import lacks_gate
from tests.sim.world.etcd.channels import Dialer

_STATUS_LAG = 45
_READ = rpc.RangeRequest(key=b"\0", serializable=True)


class AccessPromises:
    def __init__(self):
        self.knocks = 0
        self._has_opted_out = False
        self._has_been_without_auth = False
        self._open_since = None
        self._world.api.listeners.append(self._on_spec)
        self._client.on_turn.append(self._knock_on_all)

    def _on_spec(self, _, body, __):
        if body["kind"] == "EtcdCluster":
            spec = body["spec"]
            security = spec.get("security", {})
            tls = security.get("tls", {})
            is_moving_in = "external" in spec or "join" in spec.get("bootstrap", {})
            self._has_opted_out |= is_moving_in or tls.get("enabled") is False or "allowPlaintext" in tls
            self._has_been_without_auth |= is_moving_in or not security.get("enableAuth")
        elif body["kind"] == "Pod" and body["metadata"]["name"].startswith("main-") and "subdomain" in body["spec"]:
            self._has_opted_out |= lacks_gate(body["spec"])
            self._has_been_without_auth |= lacks_gate(body["spec"])

    def allow_missing_auth(self):
        self._has_been_without_auth = True

    def knock(self, server):
        """Returns whether the stranger got in."""
        if not server.pod.name.startswith(self._user.name):
            return False
        self.knocks += 1
        gets_a_key = server.listens and any(self._reads(server, access) for access in self._ways_in(server))
        talks_raft = server.flags["listen-peer-urls"].startswith("http:") or server.admits_peer(None)
        if (gets_a_key or talks_raft) and not self._has_opted_out:
            self.broken("closed", f"a stranger gets in at {server.pod.name}")
        if server.listens and not (server.state.auth or self._has_been_without_auth):
            self.broken("closed", f"{server.pod.name} serves without authentication")
        return gets_a_key or talks_raft

    def _ways_in(self, server):
        """A CA is public."""
        return Access(), Access(server.pod.files.get(server.flags.get("trusted-ca-file")))

    def _reads(self, server, access):
        endpoint = Endpoint(f"{server.pod.address}:{CLIENT_PORT}", "", access)
        try:
            Dialer(self._world, server.pod).dial_blocking(endpoint).start(_READ, rpc.RangeResponse, 1, ()).result()
        except EtcdError:
            return False
        return True

    def _knock_on_all(self):
        are_open = [self.knock(server) for server in self._world.raft.servers]
        now = self._world.loop.time()
        if not any(are_open) or self._user.condition("Secured").status != "True":
            self._open_since = None
        elif self._open_since is None:
            self._open_since = now
        elif min(now - self._open_since, self.calm_for) > _STATUS_LAG:
            self.broken(9, "Secured is True, and a stranger gets in")
