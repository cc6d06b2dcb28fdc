"""Who leads, and which entries commit. An entry reaches every member that the leader reaches, in one step.

Raft itself is not under test. What matters here is that a quorum decides, and that the others fall behind.
"""

import asyncio

from common.etcd.members import Alarm, quorum
from tests.sim.world.etcd.state import Rejected

REMOVED = '{"level":"warn","msg":"server error","error":"the member has been permanently removed from the cluster"}'
NO_SPACE = '{"level":"fatal","msg":"failed to save Raft hard state and entries","error":"no space left on device"}'


class NoLeader(Exception):
    pass


class Raft:
    """All etcd processes of the world, whichever cluster they belong to."""

    def __init__(self, world):
        self._world = world
        self.servers = []
        self._election = None
        self.changed = asyncio.Event()
        """Is set, and replaced, whenever a member gets or loses its leader."""

    def update(self):
        """Call it after any change to processes, routes or memberships."""
        before = [server.leader for server in self.servers]
        leaders = [server for server in self.servers if server.leader is server]
        for server in self.servers:
            server.leader = None
        for leader in leaders:
            self._lead(leader)
        if not self._election and any(server.leader is None for server in self.servers):
            self._election = self._world.loop.call_later(self._world.random.uniform(0.3, 1.5), self._elect)
        self._follow_up(before)

    def _elect(self):
        self._election = None
        before = [server.leader for server in self.servers]
        for candidate in self._world.random.sample(self.servers, len(self.servers)):
            if candidate.leader or candidate.id not in candidate.state.voters:
                continue
            reached = self.reached_by(candidate)
            votes = [other for other in reached if not other.leader and other.position <= candidate.position]
            if _is_quorum(candidate, votes):
                candidate.data.state = candidate.state.copy()
                candidate.state.term = max(other.state.term for other in reached) + 1
                candidate.state.index += 1
                self._lead(candidate)
        self._follow_up(before)

    def _lead(self, leader):
        reached = [other for other in self.reached_by(leader) if other.position <= leader.position]
        if leader.id in leader.state.voters and _is_quorum(leader, reached):
            leader.followers = reached
            for other in reached:
                other.leader = leader
                other.take(leader.state)
            self._world.promises.on_quorum(leader)

    def _follow_up(self, before):
        if before != [server.leader for server in self.servers]:
            self.changed.set()
            self.changed = asyncio.Event()
        for server in list(self.servers):
            is_told = any(server.id in other.state.removed for other in self._routes_of(server))
            if is_told and not (server.leader or server.is_frozen):
                server.exit(0, REMOVED)
            else:
                server.on_change()

    def reached_by(self, server):
        """Itself, and the members that it has a route to or from."""
        if server.is_frozen:
            return []
        return [server, *(other for other in self._routes_of(server) if other.id in server.state.peers)]

    def _routes_of(self, server):
        network = self._world.network
        return [
            other
            for other in self.servers
            if other is not server
            and other.state.cluster_id == server.state.cluster_id
            and not other.is_frozen
            and network.links(server.pod, other.pod)
            and (server.dials(other) or other.dials(server))
        ]

    def commit(self, server, entry, size=0):
        """Applies the entry to a copy of the state, and returns what the entry does."""
        leader = server.leader
        if not leader:
            raise NoLeader
        for full in [other for other in leader.followers if other.disk.free_beside(other.data) <= size]:
            full.disk.clutter += max(0, full.disk.free_beside(full.data))
            full.exit(1, NO_SPACE)
        if server.leader is not leader:
            raise NoLeader
        before = leader.state
        state = before.copy()
        state.index += 1
        state.logged += size
        result = entry(state)
        for other in leader.followers:
            other.take(state)
        self._world.promises.on_commit(leader)
        if state.peers is not before.peers:
            self.update()
        elif state.alarms is not before.alarms:
            for other in leader.followers:
                other.on_change()
        return result

    def write(self, server, entry, size=0, deletes=False):
        """Like `commit`, for what alarms and the quota refuse."""
        if not server.leader:
            raise NoLeader
        full = [] if deletes else [other for other in server.leader.followers if other.is_over_quota(size)]
        for other in full:
            self.raise_alarm(server, Alarm(other.id, "NOSPACE"))
        if not full and server.state.enforces("CORRUPT"):
            raise Rejected("corrupt cluster", "DATA_LOSS")
        if full or (not deletes and server.state.enforces("NOSPACE")):
            raise Rejected("mvcc: database space exceeded", "RESOURCE_EXHAUSTED")
        return self.commit(server, entry, size)

    def raise_alarm(self, server, alarm):
        def add(state):
            if server.version.minor == 5 and not state.has_alarm(alarm.kind):
                state.only_enforced = alarm.kind
            state.alarms = tuple(dict.fromkeys((*state.alarms, alarm)))

        self.commit(server, add)

    def clear_alarm(self, server, alarm):
        def clear(state):
            if alarm in state.alarms:
                state.alarms = tuple(other for other in state.alarms if other != alarm)
                if server.version.minor == 5 and not state.has_alarm(alarm.kind):
                    state.only_enforced = ""

        self.commit(server, clear)

    def hand_over(self, leader, successor):
        leader.leader = None
        successor.leader = successor
        self.update()


def _is_quorum(server, members):
    voters = server.state.voters
    return sum(member.id in voters for member in members) >= quorum(len(voters))
