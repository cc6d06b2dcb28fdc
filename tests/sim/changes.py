"""What the user does to a cluster at a random moment. Each method is one kind of change."""

import json

from common.etcd.versions import NEWEST
from common.units import timestamp
from tests.sim import certificates
from tests.sim.user import COPY, S3
from tests.sim.world.etcd.server import FATAL_FLAG
from tests.sim.world.kubernetes.controllers import CLASSES
from tests.sim.world.kubernetes.pod import UNPULLABLE_PATCH

CLOSED_WINDOW = {"schedule": "0 3 * * 6", "duration": "1h"}
FAILING_SIDECAR = {"spec": {"containers": [{"name": "sidecar", "image": "sidecar", "command": ["false"]}]}}
AUTH = {"enableAuth": True, "rootPasswordSecret": "root"}
OPEN = {"tls": {"enabled": False}}
USERS = [{"name": "app", "passwordSecret": "app", "permissions": [{"prefix": "/app/", "access": "ReadWrite"}]}]
VERSIONS = [str(version) for version in NEWEST.values()]


class Changes:
    def __init__(self, simulation):
        self._world = simulation.world
        self._random = simulation.world.random
        self._user = simulation.user
        self._client = simulation.client

    @property
    def _spec(self):
        return self._user.spec

    @property
    def _is_persistent(self):
        return self._spec.get("storage", {}).get("persistence", True)

    def scale(self):
        self._user.edit(replicas=self._random.choice((1, 2, 3, 3, 3, 5)))

    def hibernate(self):
        if self._is_persistent:
            self._user.edit(replicas=0 if self._spec.get("replicas", 3) else 3)

    def change_version(self):
        self._user.edit(version=self._random.choice(VERSIONS))

    def change_options(self):
        self._user.edit(options={"election-timeout": self._random.randrange(1000, 2000)})

    def make_a_mistake(self):
        unpullable = f"{(self._user.status.version or VERSIONS[1]).rpartition('.')[0]}.{UNPULLABLE_PATCH}"
        mistakes = (
            {"options": {FATAL_FLAG: 5000}},
            {"options": {FATAL_FLAG: 5000}},
            {"options": {"data-dir": "/data"}},
            {"options": {"snapshot-cuont": 5000}},
            {"version": unpullable},
            {"podTemplate": FAILING_SIDECAR},
        )
        self._user.edit(**self._random.choice(mistakes))

    def revert(self):
        self._user.revert()

    def grow_volumes(self):
        size = int(self._spec.get("storage", {}).get("size", "8Gi").removesuffix("Gi"))
        self._user.edit(storage={"size": f"{size + 1}Gi"})

    def allow_growth(self):
        if self._is_persistent:
            self._user.edit(storage={"maxSize": None if self._spec.get("storage", {}).get("maxSize") else "32Gi"})

    def fill_with_live_data(self):
        """Up to where the volumes grow. Without growth, that still leaves room for a rescue."""
        if not self._spec.get("storage", {}).get("maxSize"):
            self.allow_growth()
        for server in self._client.endpoints()[:1]:
            missing = int(0.72 * server.quota) - server.state.in_use
            if self._spec.get("storage", {}).get("maxSize") and missing > 0 and server.quota <= 2 * 2**30:
                self._world.note("the client adds much live data")
                for _ in range(8):
                    self._client.add_live_data(missing // 8)

    def change_resources(self):
        self._user.edit(resources={"requests": {"memory": f"{self._random.randrange(1, 4)}Gi"}})

    def change_class(self):
        if self._is_persistent:
            self._user.edit(storage={"storageClass": self._random.choice(list(CLASSES))})

    def pause(self):
        self._user.edit(paused=None if self._spec.get("paused") else True)

    def change_window(self):
        self._user.edit(maintenance=None if self._spec.get("maintenance") else CLOSED_WINDOW)

    def change_log(self):
        has_log = "continuous" in self._spec.get("backup", {})
        self._user.edit(backup={"s3": S3, "continuous": None if has_log else {"interval": "10s"}})

    def add_copy(self):
        if "backup" in self._spec:
            self._user.edit(backup={"copies": [COPY]})

    def change_auth(self):
        """Turning it off is the revert of a commit, so the password goes too."""
        is_on = self._spec.get("security", {}).get("enableAuth")
        self._user.edit(security={"enableAuth": None, "rootPasswordSecret": None, "users": None} if is_on else AUTH)

    def change_users(self):
        users = None if self._spec.get("security", {}).get("users") else USERS
        self._user.edit(security=AUTH | {"users": users})

    def change_password(self):
        self._world.note("the user changes root's password")
        self._user.put_secret("root", {"password": f"the-root-password-{next(self._world.numbers)}"})

    def change_tls(self):
        for name, data in certificates.secrets().items():
            self._user.put_secret(name, data)
        unnamed = dict.fromkeys(certificates.TLS)
        choices = ({"enabled": False} | unnamed, {"enabled": True} | unnamed, certificates.TLS)
        self._user.edit(security={"tls": self._random.choice(choices)})

    def rotate_ca(self):
        self._user.request_anew("rotate-ca")

    def restart(self):
        self._user.request_anew("restart")

    def replace_member(self):
        self._user.request_anew("replace-member", f"{self._user.name}-{self._random.randrange(3)}")

    def back_up(self):
        if "backup" in self._spec:
            self._user.request_anew("backup")

    def drill(self):
        if self._user.status.backup.last_name:
            self._user.request_anew("drill")

    def defragment(self):
        self._user.request_anew("defrag")

    def restore(self):
        self._user.request_anew("restore", self._point() + self._random.choice([""] * 7 + [" --skip-safety-backup"]))

    def withdraw_restore(self):
        self._user.request("restore", None)

    def restore_keys(self):
        choice = self._random.choice([{"prefixes": ["/app/"]}, {"keys": ["/app/0", "/app/3"]}])
        request = {"point": self._point(), "id": next(self._world.numbers)} | choice
        self._user.request("restore-keys", json.dumps(request))

    def take_a_lease(self):
        self._world.note("the client takes a lease")
        self._client.take_a_lease()

    def adopt_or_cut_over(self):
        self._user.request_anew("cutover" if "join" in self._spec.get("bootstrap", {}) else "adopt")

    def delete_and_apply(self):
        self._user.delete()
        self._world.loop.call_later(self._random.choice((0, 1, 5)), self._apply_again)

    def rebuild(self):
        """The cluster is lost with its volumes, and Git brings its manifest back."""
        if "backup" in self._spec and "join" not in self._spec.get("bootstrap", {}):
            self._user.delete_everything()
            self._user.spec = self._spec | {"bootstrap": self._random.choice(({}, {"restore": {"ifMissing": "Empty"}}))}
            self._world.loop.call_later(5, self._apply_again)

    def _apply_again(self):
        if not self._user.cluster:
            self._user.apply()

    def _point(self):
        status = self._user.status
        backups = status.backup
        points = ["latest", "latest", backups.last_name, status.restore and status.restore.undo]
        if backups.archived_revision:
            points.append(f"rev:{backups.archived_revision - self._random.randrange(4)}")
        if backups.recoverable_until:
            points.append(timestamp(backups.recoverable_until))
        return self._random.choice([point for point in points if point])
