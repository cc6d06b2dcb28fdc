"""Changes to a cluster that has as many listed users as it may have."""

import time

from benchmarks.figures import Figure, seconds
from benchmarks.stage import namespaces
from tests.support.node import EtcdCluster, wait

_COUNT = 256


def changes(rounds):
    def user(number):
        permission = {"prefix": f"/{number}/", "access": "ReadWrite"}
        return {"name": f"user-{number}", "passwordSecret": "password", "permissions": [permission]}

    def change(users, reason):
        """Until etcd has it. Taking a right away then also restarts the members, to end that user's watches."""
        before = _count(cluster, reason)
        cluster.patch(security={"users": users})
        took = seconds(lambda: wait(lambda: _count(cluster, reason) > before, pause=0.1))
        cluster.wait_for("UsersReady")
        cluster.settled()
        return took

    with namespaces() as (namespace,):
        cluster = EtcdCluster(namespace)
        cluster.secret("password", password=str(time.time_ns()))
        cluster.apply(security={"enableAuth": True}).settled()
        everyone = [user(number) for number in range(_COUNT)]
        at_once = seconds(lambda: cluster.patch(security={"users": everyone}).wait_for("UsersReady"))
        trials = [(change(everyone[:-1], "UserDeleted"), change(everyone, "UserUpdated")) for _ in range(rounds)]
    removed, added = zip(*trials, strict=True)
    yield Figure(f"Adding {_COUNT} users with passwords at once", "s", "", [at_once])
    yield Figure(f"Removing one of {_COUNT} users", "s", "2 s", removed)
    yield Figure(f"Adding one to {_COUNT - 1} users", "s", "2 s", added)


def _count(cluster, reason):
    return sum(found == reason for found, _ in cluster.events())
