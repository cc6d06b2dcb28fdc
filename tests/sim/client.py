"""An application. It keeps writing through the Service, and remembers what was acknowledged."""

from aetcd import rpc

from common.etcd.endpoint import Access, Endpoint
from common.kube.pods import is_ready
from tests.sim.world.etcd.channels import shakes_hands
from tests.sim.world.etcd.raft import NoLeader
from tests.sim.world.etcd.state import Rejected
from tests.sim.world.kubernetes.api import is_deleting, uid_of

LEDGER = b"/ledger/"
"""Each key under it is written once, and never deleted."""
APP = b"/app/"
_PERIOD = 2
_MOUNT_LAG = 90
_LARGE_VALUE = 200_000


class Client:
    def __init__(self, world, user):
        self._world = world
        self._user = user
        self.acknowledged = {}
        """The second and the revision of each write, by its key."""
        self.is_idle = False
        self.last_read = -1.0
        self._has_written = False
        self.on_turn = []
        self.access = None
        """From the binding, as a kubelet has last mounted it. Only `refusals` depends on it."""
        self.reloads_its_ca = True
        self.refusals = 0
        """How often a member that served has refused its handshake."""
        self._mounted = 0.0
        world.loop.call_later(_PERIOD, self._turn)

    @property
    def is_served(self):
        """Its last write was acknowledged, and the next would be."""
        return self._has_written and any(not server.state.alarms for server in self.endpoints())

    def endpoints(self):
        api = self._world.api
        service = api.get("Service", self._user.namespace, self._user.name)
        pods = api.list("Pod", self._user.namespace, service["spec"]["selector"]) if service else []
        ready = {uid_of(pod) for pod in pods if is_ready(pod) and not is_deleting(pod)}
        record = self._user.status.record
        has_cut_over = record.epoch and not (record.join or record.unmanaged)
        if self._user.source_name and not has_cut_over:  # clients move to our Service in their own time
            ready |= {uid_of(pod) for pod in api.list("Pod", self._user.namespace, self._user.source_labels)}
        running = (server for server in self._world.raft.servers if server.pod.uid in ready and server.listens)
        return [server for server in running if server.leader and server.is_voter and not server.pod.node.is_cut_off]

    def _turn(self):
        self._world.loop.call_later(_PERIOD, self._turn)
        self._reload()
        if self.access:
            endpoint = Endpoint("", f"{self._user.name}.{self._user.namespace}.svc", self.access)
            issued = (server for server in self.endpoints() if "peer-cert-allowed-cn" in server.flags)
            self.refusals += sum(not shakes_hands(endpoint, server) for server in issued)
        if self.endpoints():
            self.last_read = self._world.loop.time()
        if not self.is_idle:
            self.write()
        for listener in self.on_turn:
            listener()

    def _reload(self):
        if self.access and self._world.loop.time() < self._mounted + _MOUNT_LAG:
            return
        binding = self._user.status.binding
        data = binding and self._user.secret(binding.name)
        if data:
            ca = data["ca.crt"] if self.reloads_its_ca or not self.access else self.access.ca
            self.access = Access(ca, data["tls.crt"], data["tls.key"])
            self._mounted = self._world.loop.time()

    def write(self):
        """Returns the revision, or 0 if the write was not acknowledged."""
        random = self._world.random
        key = b"%s%d." % (LEDGER, next(self._world.numbers))
        request = rpc.TxnRequest(success=[{"request_put": {"key": key}}])
        other = b"%s%d" % (APP, random.randrange(4))
        if random.random() < 0.2:
            request.success.add().request_delete_range.key = other
        else:
            request.success.add().request_put.CopyFrom(rpc.PutRequest(key=other, value=key[len(LEDGER) :]))
        reply = self.call(request)
        self._has_written = reply is not None
        if not reply:
            return 0
        self.acknowledged[key] = (self._world.loop.time(), reply.header.revision)
        self._world.promises.on_acknowledged(reply.header.cluster_id, key)
        return reply.header.revision

    def call(self, request):
        """None if it fails."""
        servers = self.endpoints()
        if not servers:
            return None
        try:
            return self._world.calls.answer(self._world.random.choice(servers), request, None)
        except (Rejected, NoLeader):
            return None

    def take_a_lease(self):
        lease = self.call(rpc.LeaseGrantRequest(TTL=3600))
        if lease:
            self.call(rpc.PutRequest(key=b"/locks/%d" % self._world.random.randrange(3), lease=lease.ID))

    def rewrite_large_values(self, size, compacting):
        """That many bytes of writes to a few keys. False once etcd refuses them."""

        def entry(state):
            state.index += size // _LARGE_VALUE
            state.bulk += ((state.revision + 1, size),)
            state.put(b"/large", b"", 0, state.revision + 1)
            if compacting:
                state.compact(state.revision)

        return self._write_much(entry, size)

    def add_live_data(self, size):
        """False once etcd refuses it."""

        def entry(state):
            state.index += size // _LARGE_VALUE
            state.ballast += size
            state.put(b"/large", b"", 0, state.revision + 1)

        return self._write_much(entry, size)

    def _write_much(self, entry, size):
        for server in self.endpoints()[:1]:
            try:
                self._world.raft.write(server, entry, size)
            except (Rejected, NoLeader):
                return False
            return True
        return False
