"""The sandbox's workers, handled as an administrator would."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from sandbox import workers
from tests.support.node import get, kubectl, wait

OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"


def each(action, names):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(action, names))


def drain(name, seconds=120):
    """Whether every Pod was evicted in time."""
    options = ("--delete-emptydir-data", "--force", f"--timeout={seconds}s")
    return f"node/{name} drained" in kubectl("drain", name, *options, check=False)


def retire(name, how):
    """Says that a node without power is not coming back."""
    if how == "delete":
        kubectl("delete", "node", name)
    else:
        kubectl("taint", "node", name, f"{OUT_OF_SERVICE}=nodeshutdown:NoExecute", "--overwrite")


def is_ready(name):
    conditions = (get("Node", "", name) or {}).get("status", {}).get("conditions", [])
    return any((condition["type"], condition["status"]) == ("Ready", "True") for condition in conditions)


def stop_until_noticed(*names):
    each(workers.stop, names)
    wait(lambda: not any(map(is_ready, names)))


def repair(name):
    """Leaves it running, connected and schedulable, whatever was done to it."""
    if node := get("Node", "", name):
        workers.rejoin(name)
        if any(taint["key"] == OUT_OF_SERVICE for taint in node["spec"].get("taints", [])):
            kubectl("taint", "node", name, f"{OUT_OF_SERVICE}-")
        kubectl("patch", "node", name, "-p", json.dumps({"spec": {"unschedulable": False}}))
    workers.start(name)


@contextmanager
def at_most_one_down(cluster):
    """As the kubelets see it, which is what a disruption budget goes by."""
    done, moments, size = threading.Event(), [], len(cluster.pods())

    def look():
        while not done.wait(0.2):
            pods = [pod for pod in cluster.pods().values() if "deletionTimestamp" not in pod["metadata"]]
            up = [pod for pod in pods if any(c["ready"] for c in pod["status"].get("containerStatuses", []))]
            moments.append(len(up))

    with ThreadPoolExecutor() as pool:
        looking = pool.submit(look)
        try:
            yield
        finally:
            done.set()
        looking.result()
    assert min(moments) == size - 1
