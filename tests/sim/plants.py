"""Faults to plant in the operator, to show that the simulation finds them. Each takes a safeguard out."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

_PLAN = "controllers.cluster.plan"
PLANTS = {
    "no-safety-backup": {  # the data of a hibernating cluster is replaced although no backup has its last writes
        f"{_PLAN}.hibernation.seal.before_hibernation": lambda *_: None,
        f"{_PLAN}.hibernation.wakes_for_a_backup": lambda *_: False,
        f"{_PLAN}.deletions.not_backed_up": lambda *_: [],
    },
    "absent-means-removed": {  # a volume is deleted because an etcd that came back empty does not list its member
        "controllers.cluster.observe.without_stranger": lambda observed: observed,
        f"{_PLAN}.deletions.may_discard": lambda _, member: not member.peer,
    },
}


@contextmanager
def planted(name):
    with ExitStack() as stack:
        for target, replacement in PLANTS.get(name, {}).items():
            stack.enter_context(patch(target, replacement))
        yield
