"""Snapshot files in etcd's real format, so that the real replay runs on them."""

import struct

from aetcd import rpc
from aetcd.rpc import auth_pb2

from backup.format.bolt import Database, write_snapshot
from backup.restore.replay import compacted_at, revision_of
from common.etcd.members import Alarm
from tests.sim.world.etcd.state import Change, State, User

_REVISION = struct.Struct(">qcq")


def write(state, path):
    compacted = _REVISION.pack(state.compacted, b"_", 0)
    users = (
        auth_pb2.User(name=name.encode(), password=user.password, roles=user.roles)
        for name, user in state.users.items()
    )
    roles = (auth_pb2.Role(name=name.encode(), keyPermission=granted) for name, granted in state.roles.items())
    buckets = {
        b"key": _records(state),
        b"meta": {b"finishedCompactRev": compacted, b"scheduledCompactRev": compacted} if state.compacted else {},
        b"cluster": {b"clusterVersion": b"3.%d.0" % state.minor},
        b"lease": {id.to_bytes(8): _lease(id, ttl) for id, ttl in state.leases.items()},
        b"alarm": {f"{alarm.member_id} {alarm.kind}".encode(): b"" for alarm in state.alarms},
        b"auth": {b"authEnabled": bytes([state.auth]), b"authRevision": state.auth_revision.to_bytes(8)},
        b"authUsers": {user.name: user.SerializeToString() for user in users},
        b"authRoles": {role.name: role.SerializeToString() for role in roles},
    }
    write_snapshot(path, {name: sorted(records.items()) for name, records in buckets.items()})


def _records(state):
    records = {}
    for position, change in enumerate(state.history):
        key = _REVISION.pack(change.revision, b"_", position)
        if change.deleted:
            records[key + b"t"] = rpc.KeyValue(key=change.kv.key).SerializeToString()
        else:
            records[key] = change.kv.SerializeToString()
    return records


def _lease(id, ttl):
    """A stored lease has its ID as field 1 and its TTL as field 2, like this message's first two."""
    return rpc.ResponseHeader(cluster_id=id, member_id=ttl).SerializeToString()


def read(path):
    with path.open("rb") as file:
        database = Database(file)
        state = State(revision=revision_of(database), compacted=compacted_at(database))
        records = {name: dict(database.records(name)) for name in database.buckets}
    state.history = tuple(_change(key, value) for key, value in records[b"key"].items())
    state.keys = state.at(state.revision)
    state.minor = int(records[b"cluster"][b"clusterVersion"].split(b".")[1])
    leases = map(rpc.ResponseHeader.FromString, records[b"lease"].values())
    state.leases = {lease.cluster_id: lease.member_id for lease in leases}
    alarms = (key.decode().split() for key in records[b"alarm"])
    state.alarms = tuple(Alarm(int(id), kind) for id, kind in alarms)
    state.auth = records[b"auth"][b"authEnabled"] == b"\1"
    state.auth_revision = int.from_bytes(records[b"auth"][b"authRevision"])
    users = map(auth_pb2.User.FromString, records[b"authUsers"].values())
    state.users = {user.name.decode(): User(user.password, tuple(user.roles)) for user in users}
    roles = map(auth_pb2.Role.FromString, records[b"authRoles"].values())
    state.roles = {role.name.decode(): tuple(role.keyPermission) for role in roles}
    return state


def _change(key, value):
    kv = rpc.KeyValue.FromString(value)
    kv.mod_revision = int.from_bytes(key[:8])
    return Change(kv.mod_revision, kv, deleted=len(key) > _REVISION.size)
