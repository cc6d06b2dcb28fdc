"""A tenant harms its own keys and has them restored. The load's checks show that no other key is written."""

import json
from itertools import count

from aetcd import rpc

from common.etcd.channels import sync_channel
from tests.chaos.faults import NotNow

_RANGE = {"key": b"tenant/", "range_end": b"tenant0"}
_KEYS = {b"tenant/%d" % number: b"original" for number in range(20)}


def _put(key, value):
    return rpc.RequestOp(request_put=rpc.PutRequest(key=key, value=value))


class KeyRestores:
    def __init__(self, cluster, violation):
        self._cluster, self._violation, self._request, self._made, self.checked = cluster, violation, "", 0, 0

    def prepare(self):
        self._cluster.call(rpc.KVStub, "Txn", rpc.TxnRequest(success=[_put(*pair) for pair in _KEYS.items()]))
        for attempt in count():  # another run's fault may make it fail
            if not (taken := self._cluster.finished("backup", f"tenant-{attempt}")).get("lastError"):
                self._point = taken["lastName"]
                return

    def request(self):
        if not (self.has_ended() and self._cluster.status["ready"]):
            raise NotNow
        self._made += 1
        deletion = rpc.RequestOp(request_delete_range=rpc.DeleteRangeRequest(key=b"tenant/1", range_end=b"tenant/5"))
        harm = [deletion, _put(b"tenant/7", b"changed"), _put(b"tenant/new", b"")]
        with sync_channel(self._cluster.endpoint()) as channel:
            rpc.KVStub(channel).Txn(rpc.TxnRequest(success=harm), timeout=5)
        request = json.dumps({"point": self._point, "prefixes": ["tenant/"], "id": self._made})
        self._cluster.request("restore-keys", request)
        self._request = request
        return f"restore-keys: {request}"

    def has_ended(self):
        """Checks the outcome when it first sees the end."""
        status = self._cluster.status.get("restoreKeys", {})
        if not self._request:
            return True
        if status.get("request") != self._request or status["phase"] in ("Preparing", "Restoring"):
            return False
        if status["phase"] == "Succeeded":
            with sync_channel(self._cluster.endpoint()) as channel:
                found = rpc.KVStub(channel).Range(rpc.RangeRequest(**_RANGE), timeout=5).kvs
            if (record := self._cluster.status["record"])["epoch"] == status["epoch"] and "swap" not in record:
                self.checked += 1
                if {kv.key: kv.value for kv in found} != _KEYS:
                    self._violation(f"the keys are not as they were, after: {status['message']}")
        elif not any(cause in status["message"] for cause in ("whole cluster", "has been replaced")):
            self._violation(f"a key restore failed: {status['message']}")
        self._request = ""
        return True
