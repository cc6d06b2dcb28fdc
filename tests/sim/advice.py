"""The user reads status, and does what it says. Of several commands they take the first that has not failed twice."""

import json
import re
import shlex
from collections import Counter

from aetcd import rpc

from backup.format.timeline import mark_name
from common.api.names import GROUP
from common.etcd.versions import NEWEST, Version
from tests.sim import certificates
from tests.sim.user import S3
from tests.sim.world.etcd.server import FATAL_FLAG
from tests.sim.world.kubernetes.api import PVC
from tests.sim.world.kubernetes.pod import UNPULLABLE_PATCH

_READ_IN_ORDER = ("Synchronized", "Ready", "SpaceAvailable", "BackupReady", "AllMembersReady", "DefragReady")


class Advice:
    def __init__(self, simulation):
        self._world = simulation.world
        self._user = simulation.user
        self._client = simulation.client
        self._heeded = None
        self._tried = Counter()
        self._readings = {
            r"spec\.paused is set": lambda _: self._user.edit(paused=None),
            r"Waiting for the maintenance window": lambda _: self._user.edit(maintenance=None),
            rf"annotate [^']*?'?{GROUP}/([-a-z]+)=('?)((?<=')[^']*|[^' ]*(?: --[^']*|#[^']*)?)": self._annotate,
            r"kubectl(?: -n \S+)? delete (pvc|pod) ((?:(?:data-)?main-[0-9] ?)+)(--force)?": self._delete,
            r"kubectl patch etcdcluster \S+ -n \S+ --type=merge -p ('.*?')": self._patch,
            r"kubectl etcd restore \S+ -n \S+ (\S+(?: --[-a-z]+(?:=\w+)?)*)": self._restore,
            r"kubectl etcd backup ": lambda _: self._user.request_anew("backup"),
            r"kubectl etcd timelines \S+ -n \S+ --abandon=(\w+)": self._abandon,
            r"etcdctl member remove (\w+)": self._remove_member,
            r"To start empty, delete the EtcdCluster and its PVCs": self._start_over,
            r"Keep its Pod, and set spec\.backup": lambda _: self._user.edit(backup={"s3": S3}),
            r"[Rr]aise spec\.storage\.size|give spec\.storage\.size|no space left": self._raise_size,
            r"volumes do not shrink from ([0-9]+)": lambda found: self._user.edit(storage={"size": f"{found[1]}Gi"}),
            r"Restore a backup|restore latest": lambda _: self._user.request_anew("restore", "latest"),
            rf"for flag -({FATAL_FLAG})|spec\.options\.([-a-z]+): ": self._drop_option,
            rf"etcd:v[.0-9]+\.{UNPULLABLE_PATCH} cannot be pulled": self._correct_version,
            r"cannot go straight to|spec\.version must be|the spec asks for etcd|Set spec\.version": self._keep_version,
            r"Go back to that spec\.version": lambda _: self._user.edit(version=str(max(NEWEST.values()))),
            r"its Pod is not ready \(|its sidecars have not run": self._drop_sidecar,
            r"adopt first": self._match_aenix,
            r"The source has no member of this cluster|the cutover has begun, and needs": self._wake,
            r"restore it into (3\.[0-9]) or later": lambda found: self._user.edit(version=str(NEWEST[found[1]])),
            r"the TLS handshake fails; it needs|that spec\.security has its TLS": self._drop_tls,
            r"does not accept the password|Give root a password|has no rootPasswordSecret": lambda _: self._user.edit(
                security={"rootPasswordSecret": "root"}
            ),
            r"etcdctl alarm disarm": self._make_room,
            r"the PVC (\S+) holds data that is not this cluster's \(if nobody": self._give_up_volume,
            r"set replicas to 0 and then back": self._keep_certificates,
            r"Revert the spec": lambda _: self._user.revert(),
        }

    def pending(self):
        """A function that does the one thing that status names, if it names any."""
        for message in self._messages():
            matches = [found for pattern in self._readings if (found := re.search(pattern, message))]
            if matches:
                first = min(matches, key=lambda found: (self._tried[_gist(found)] >= 2, found.start()))
                return lambda: self._follow(first)
        return None

    def _messages(self):
        """While the cluster is down, why the last restore failed comes first."""
        restore = self._user.status.restore
        if restore and restore.phase == "Failed" and not self._user.status.ready and restore != self._heeded:
            yield restore.message
        is_restoring = restore and restore.is_open  # Ready then still offers the restore that is under way
        unread = {"Ready"} if is_restoring else set()
        if self._user.condition("Synchronized").reason == "Changing":  # the last advice may be under way
            unread.add("SpaceAvailable")
        conditions = (self._user.condition(type) for type in _READ_IN_ORDER if type not in unread)
        yield from (condition.message for condition in conditions if condition.status != "True")

    def _follow(self, found):
        self._world.note(f"the user follows the advice: {found[0]}")
        self._tried[_gist(found)] += 1
        self._heeded = self._user.status.restore
        self._readings[found.re.pattern](found)

    def _annotate(self, found):
        self._user.request(found[1], found[3])

    def _delete(self, found):
        for name in found[2].split():
            pod = self._world.api.get("Pod", self._user.namespace, name)
            if found[3] and pod:  # "confirm that the machine is off"
                node = self._world.nodes[pod["spec"]["nodeName"]]
                if node.is_cut_off:
                    node.switch_off()
            self._user.delete(PVC if found[1] == "pvc" else "Pod", name, force=bool(found[3]))

    def _give_up_volume(self, found):
        self._user.delete(PVC, found[1])
        self._user.delete("Pod", found[1].partition("-")[2])

    def _patch(self, found):
        self._user.edit(**json.loads(shlex.split(found[1])[0])["spec"])

    def _restore(self, found):
        self._user.request_anew("restore", found[1].strip("'"))

    def _abandon(self, found):
        mark = mark_name("abandoned", self._world.clock.now())
        self._world.bucket.put(f"{self._user.namespace}/{self._user.name}/{found[1]}/{mark}", b"")

    def _remove_member(self, found):
        self._client.call(rpc.MemberRemoveRequest(ID=int(found[1], 16)))

    def _start_over(self, _):
        self._user.delete_everything()
        self._world.loop.call_later(10, self._user.apply)

    def _raise_size(self, _):
        size = int(self._user.spec.get("storage", {}).get("size", "8Gi").removesuffix("Gi"))
        self._user.edit(storage={"size": f"{2 * size}Gi"})

    def _drop_option(self, found):
        self._user.edit(options={found[1] or found[2]: None})

    def _correct_version(self, _):
        series = Version.parse(self._user.status.record.version).series
        self._user.edit(version=str(NEWEST[series]))

    def _keep_version(self, found):
        named = re.search(r"members run (v[.0-9]*[0-9])|etcd (3\.[0-9])", found.string)
        self._user.edit(version=(named[1] or str(NEWEST[named[2]])) if named else self._user.status.record.running)

    def _drop_sidecar(self, _):
        self._user.edit(podTemplate=None)

    def _match_aenix(self, _):
        self._user.edit(replicas=3, version=None, storage={"size": None, "storageClass": None})

    def _drop_tls(self, _):
        self._user.edit(security={"tls": None})

    def _keep_certificates(self, _):
        in_use = self._user.status.record.tls.dump()
        named = {field: name if in_use.get(field) == name else None for field, name in certificates.TLS.items()}
        self._user.edit(security={"tls": named | {"enabled": True}})

    def _make_room(self, _):
        servers = self._client.endpoints()
        for leader in {server.leader: None for server in servers}:
            self._client.call(rpc.CompactionRequest(revision=leader.state.revision))
            for member in leader.followers:
                member.data.file_size = 0
            for alarm in leader.state.alarms:
                self._client.call(rpc.AlarmRequest(action="DEACTIVATE", memberID=alarm.member_id, alarm=alarm.kind))

    def _wake(self, _):
        self._user.edit(replicas=3)


def _gist(found):
    return found[0].partition("#")[0]
