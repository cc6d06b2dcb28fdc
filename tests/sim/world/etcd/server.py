"""One etcd process: how it starts, and what it is while it runs."""

import asyncio
import json
from dataclasses import replace

from common.etcd.members import address_of
from common.etcd.versions import Version
from tests.sim.world.etcd import tls
from tests.sim.world.etcd.raft import NO_SPACE, NoLeader
from tests.sim.world.etcd.state import Data, State

FATAL_FLAG = "listen-client-http-urls"
"""The user never gives it a URL, which only etcd finds out."""
_DEFAULT_QUOTA = 2 * 2**30


class Fatal(Exception):
    """etcd exits with this line in its log."""


def _fatal(message):
    return Fatal(json.dumps({"level": "fatal", "msg": message}, separators=(",", ":")))


class Server:
    def __init__(self, world, pod, flags, version: Version):
        """Raises Fatal."""
        self._world = world
        self.pod = pod
        self.disk = pod.disk
        self.flags = flags
        self.version = version
        self.peer_url = flags["initial-advertise-peer-urls"]
        self.quota = int(flags.get("quota-backend-bytes", 0)) or _DEFAULT_QUOTA
        self._snapshot_count = int(flags.get("snapshot-count", 100_000))
        self._wal_files = int(flags.get("max-wals", 5))
        self.leader = None
        self.followers = []
        self.tokens = {}
        self.listens = False
        """It opens its client port when it has announced itself through Raft."""
        self.is_frozen = False
        self.is_defragmenting = False
        self._fsyncs = 0
        self._fast_fsyncs = 0
        self._last_leader = None
        self._leader_changes = 0
        self.started = world.loop.time()
        self.advanced = asyncio.Event()
        self.ended = world.loop.create_future()
        if FATAL_FLAG in flags:
            raise Fatal(f'invalid value "{flags[FATAL_FLAG]}" for flag -{FATAL_FLAG}: URL scheme must be http or https')
        self._trusted = {flag: pod.files.get(flags.get(flag)) for flag in ("trusted-ca-file", "peer-trusted-ca-file")}
        """Unlike its certificates, these are read only at the start."""
        if self.disk.free <= 0:
            raise Fatal(NO_SPACE)
        self.data = self.disk.held or self._first_data()
        self._check_data()
        if "peer-auto-tls" in flags:
            self.data.is_self_signed = not pod.linked_certificate
        world.raft.servers.append(self)

    @property
    def id(self):
        return self.data.member_id

    @property
    def state(self):
        return self.data.state

    @property
    def position(self):
        return self.data.state.term, self.data.state.index

    @property
    def is_voter(self):
        peer = self.state.peers.get(self.id)
        return peer is not None and not peer.learner

    @property
    def is_ready(self):
        """What /readyz says."""
        serves = self.listens and self.leader and self.is_voter and not self.is_defragmenting
        return bool(serves) and not self.state.has_alarm("CORRUPT")

    @property
    def metrics(self):
        peers = self._world.raft.reached_by(self)[1:]
        links = "".join(f'\netcd_network_active_peers{{Local="{self.id:x}",Remote="{peer.id:x}"}} 1' for peer in peers)
        return f"""{links}
etcd_disk_wal_fsync_duration_seconds_bucket{{le="0.128"}} {self._fast_fsyncs}
etcd_disk_wal_fsync_duration_seconds_count {self._fsyncs}
etcd_server_id{{server_id="{self.id:x}"}} 1
etcd_server_leader_changes_seen_total {self._leader_changes}
process_start_time_seconds {self.started:.2f}
"""

    @property
    def certificate(self):
        return self.pod.files.get(self.flags.get("cert-file"))

    @property
    def peer_certificate(self):
        """None also if it is self-signed."""
        return self.pod.files.get(self.flags.get("peer-cert-file") or self.pod.linked_certificate)

    def admits_client(self, certificate):
        trusted = self._trusted["trusted-ca-file"]
        return not trusted or tls.accepts(trusted, certificate, tls.CLIENT, self._world.clock.now())

    def admits_peer(self, certificate, usage=tls.CLIENT, host=""):
        trusted = self._trusted["peer-trusted-ca-file"]
        if not trusted:
            return usage == tls.CLIENT or "peer-auto-tls" in self.flags
        names = self.flags.get("peer-cert-allowed-cn")
        is_trusted = tls.accepts(trusted, certificate, usage, self._world.clock.now(), host)
        return is_trusted and (not names or tls.common_name(certificate) in names.split(","))

    def is_over_quota(self, size):
        return self.quota > 0 and self.data.size + min(size, 2**20) > self.quota

    def dials(self, other):
        peer = self.state.peers.get(other.id)
        return peer is not None and any(self._dials(url, other) for url in peer.urls)

    def _dials(self, url, other):
        scheme, _, address = url.partition("://")
        if self._world.network.resolve(address) is not other.pod:
            return False
        if not other.flags["listen-peer-urls"].startswith(f"{scheme}:"):
            return False
        host = address.rpartition(":")[0]
        return scheme == "http" or (
            self.admits_peer(other.peer_certificate, tls.SERVER, host) and other.admits_peer(self.peer_certificate)
        )

    def take(self, state):
        if state is not self.data.state:
            has_events = state.revision != self.data.state.revision
            self.data.advance(state, self._snapshot_count, self._wal_files)
            self._fsyncs += 1
            self._fast_fsyncs += not self.disk.is_slow
            if has_events:
                self._wake_watchers()

    def on_change(self):
        self._leader_changes += self.leader not in (None, self._last_leader)
        self._last_leader = self.leader
        if self.leader and not self.listens:
            self._world.loop.call_later(0.05, self._announce)
        self.pod.on_health_change()

    def end_defragmentation(self):
        self.is_defragmenting = False
        self.pod.on_health_change()

    def exit(self, code, log=""):
        if self.ended.done():
            return
        self.ended.set_result((code, log))
        self.listens = False
        self.leader = None
        self._wake_watchers()
        self._world.raft.servers.remove(self)
        self._world.raft.update()

    def stop(self):
        """On SIGTERM a leader hands over first."""
        others = [other for other in self.followers if other is not self and other.is_voter]
        if self.leader is self and others:
            self._world.raft.hand_over(self, others[0])
        self.exit(0)

    def _wake_watchers(self):
        self.advanced.set()
        self.advanced = asyncio.Event()

    def _announce(self):
        def publish(state):
            names = {"name": self.flags["name"], "client_url": self.flags["advertise-client-urls"]}
            state.peers = state.peers | {self.id: replace(state.peers[self.id], **names)}
            self._agree_on_version(state)
            state.only_enforced = None
            self.listens = True

        if self.leader and not self.listens:
            try:
                self._world.raft.commit(self, publish)
            except NoLeader:
                self.listens = False
            self._world.promises.knock(self)

    def _agree_on_version(self, state):
        """The cluster's version follows the lowest member's, once every member has said its own."""
        members = self.leader.followers
        if len(members) == len(state.peers):
            minors = {member.version.minor for member in members}
            if state.downgrading:
                state.downgrading = minors != {state.minor}
            else:
                state.minor = min(minors)

    def _first_data(self):
        members = [pair.split("=") for pair in self.flags["initial-cluster"].split(",")]
        if self.flags.get("initial-cluster-state", "new") == "new":
            state = State().founded(dict(members), self.flags.get("initial-cluster-token", ""), self.version.minor)
        else:
            state = self._ask_peers({url for _, url in members})
        own = next(peer for peer in state.peers.values() if self.peer_url in peer.urls)
        data = Data(own.id, state)
        self._world.promises.on_empty_start(self, data)
        self.disk.write(self.disk.data, data)
        return data

    def _ask_peers(self, urls):
        others = [other for other in self._world.raft.servers if self._world.network.links(self.pod, other.pod)]
        asked = [other for other in others if any(self._dials(url, other) for url in urls - {self.peer_url})]
        if not asked:
            raise _fatal("cannot fetch cluster info from peer urls")
        known = asked[0].state
        if {url for peer in known.peers.values() for url in peer.urls} != urls:
            raise _fatal("error validating peerURLs: member count is unequal")
        if known.downgrading or not 0 <= self.version.minor - known.minor <= 1:
            raise _fatal("incompatible with current running cluster")
        return State(known.cluster_id, index=0, term=0, peers=known.peers, minor=known.minor)

    def _check_data(self):
        if self.data.corrupt:
            raise _fatal("failed to read WAL: walpb: crc mismatch")
        if self.version.minor < self.state.minor:
            raise _fatal("invalid downgrade; server version is lower than determined cluster version")
        checks = "InitialCorruptCheck=true" in self.flags.get("feature-gates", "")
        if checks or self.flags.get("experimental-initial-corrupt-check") == "true":
            for other in self._world.raft.servers:
                compared = self.dials(other) and other.state.compacted == self.state.compacted
                if compared and other.data.diverged != self.data.diverged:
                    raise _fatal(f"{address_of(self.peer_url)} found data inconsistency with peers")
