"""A client without credentials, which knocks on every port of every member of a namespace."""

import base64
import json
import socket
import ssl
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection

import grpc
from aetcd import rpc

from common.etcd.channels import sync_channel
from common.etcd.endpoint import Endpoint
from common.kube.pods import pod_address
from tests.support.node import get

_EVERYTHING = json.dumps(dict.fromkeys(("key", "range_end"), base64.b64encode(b"\0").decode()))


def unverifying():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def ask(address, path, body=None, context=None, headers=None, timeout=30):
    """The status and the body, or None if the connection is broken off."""
    plain = HTTPConnection(address, timeout=timeout)
    connection = HTTPSConnection(address, timeout=timeout, context=context) if context else plain
    try:
        connection.request("POST" if body else "GET", path, body, headers or {})
        reply = connection.getresponse()
        return reply.status, reply.read()
    except (OSError, HTTPException):
        return None
    finally:
        connection.close()


def _is_open(ip, port):
    """A Pod that has gone does not refuse, and must not keep the stranger from the others."""
    with suppress(OSError), socket.create_connection((ip, port), timeout=0.05):
        return True
    return False


def _gets_in(address, with_raft):
    questions = [("/v3/kv/range", _EVERYTHING), *([("/members", None)] if with_raft else [])]
    answers = (
        ask(address, *question, context, timeout=0.5) for question in questions for context in (None, unverifying())
    )
    if any(answer and answer[0] == 200 for answer in answers):
        return True
    with sync_channel(Endpoint(address)) as channel, suppress(grpc.RpcError):
        return bool(rpc.KVStub(channel).Range(rpc.RangeRequest(key=b"\0", serializable=True), timeout=0.5))
    return False


@contextmanager
def knocking(namespace, with_raft=True):
    """Yields how often each Pod had a port open to knock on. The block fails if the stranger ever gets in."""
    knocks = Counter()
    entries = set()
    done = threading.Event()

    def knock():
        while not done.wait(0.2):
            for pod in get("Pod", namespace, selector="app.kubernetes.io/name=etcd"):
                name = pod["metadata"]["name"]
                for port in (2379, 2380, 2381) if "podIP" in pod["status"] else ():
                    if _is_open(pod["status"]["podIP"], port):
                        knocks[name] += 1
                        if _gets_in(pod_address(pod, port), with_raft):
                            entries.add(f"{name} on port {port}")

    thread = threading.Thread(target=knock, daemon=True)
    thread.start()
    try:
        yield knocks
        assert thread.is_alive()
    finally:
        done.set()
        thread.join()
    assert knocks and not entries
