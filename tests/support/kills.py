"""Kills controllers as they go."""

import threading
from contextlib import contextmanager

from tests.support.node import get, kill_controller, wait


@contextmanager
def killed_after(cluster, *reasons):
    """Kills the controller behind each Event that has one of these reasons, as soon as it appears."""
    # An earlier Event must cause no kill: that could fall between the first action and its Event, and lose the Event.
    earlier = (event for event in get("Event", cluster.namespace) if event["reason"] in reasons)
    done, seen = threading.Event(), {event["metadata"]["uid"]: event["reason"] for event in earlier}

    def kill():
        while not done.wait(0.1):
            for event in get("Event", cluster.namespace):
                if event["reason"] in reasons and event["metadata"]["uid"] not in seen:
                    seen[event["metadata"]["uid"]] = event["reason"]
                    loop = event["source"]["component"].removeprefix("etcd-operator-")
                    kill_controller(loop if loop in ("cluster", "defrag") else "backup")

    killer = threading.Thread(target=kill, daemon=True)
    killer.start()
    try:
        yield
        wait(lambda: set(seen.values()) == set(reasons))
    finally:
        done.set()
        killer.join()
