"""The provisioner of the storage classes. A volume is a directory; a claim that asks to be bounded gets a tmpfs."""

import shutil
import threading
import time
import traceback
from contextlib import suppress
from typing import Any

from urllib3.exceptions import HTTPError

from common.kube.quantity import parse_quantity
from sandbox import api
from sandbox.layout import STATE
from sandbox.shell import call

Object = dict[str, Any]

PROVISIONER = "sandbox.etcd.aenix.io/directory"
PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
SELECTED_NODE, HOSTNAME = "volume.kubernetes.io/selected-node", "kubernetes.io/hostname"
BOUNDED = "sandbox.etcd.aenix.io/bounded"
CLAIMS, VOLUMES = "/api/v1/persistentvolumeclaims", "/api/v1/persistentvolumes"
MOVABLE = "network"
"""The class whose volumes every node can mount."""
DIRECTORY = STATE / "volumes"
STORAGE_CLASSES = [
    {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": name, "annotations": {"storageclass.kubernetes.io/is-default-class": default}},
        "provisioner": PROVISIONER,
        "volumeBindingMode": "WaitForFirstConsumer",
        "reclaimPolicy": "Delete",
        "allowVolumeExpansion": expands,
    }
    for name, default, expands in [("local-path", "true", False), ("fast", "false", True), (MOVABLE, "false", True)]
]


def main() -> None:
    changed = threading.Event()
    for path in (CLAIMS, VOLUMES):
        threading.Thread(target=_watch, args=(path, changed), daemon=True).start()
    while changed.wait():
        changed.clear()
        try:
            _reconcile()
        except (OSError, HTTPError):
            traceback.print_exc()
            changed.set()
        time.sleep(0.2)


def _watch(path: str, changed: threading.Event) -> None:
    while True:
        with suppress(HTTPError):
            for event in api.watch(path):
                if PROVISIONER.encode() in event:  # claims that still wait for a Pod may be thousands
                    changed.set()
        time.sleep(1)


def _reconcile() -> None:
    volumes = {
        volume["metadata"]["name"]: volume
        for volume in api.send("GET", VOLUMES)["items"]
        if _annotation(volume, PROVISIONED_BY) == PROVISIONER
    }
    for claim in api.send("GET", CLAIMS)["items"]:
        name = f"pvc-{claim['metadata']['uid']}"
        asked = _annotation(claim, "volume.kubernetes.io/storage-provisioner") == PROVISIONER
        if claim["status"].get("phase") == "Bound":
            _grow(claim, volumes)
        elif (
            asked and _annotation(claim, SELECTED_NODE) and name not in volumes and not claim["spec"].get("volumeName")
        ):
            _create(name, claim)
    for name, volume in volumes.items():
        if (volume["status"].get("phase"), volume["spec"]["persistentVolumeReclaimPolicy"]) == ("Released", "Delete"):
            if (DIRECTORY / name).is_mount():
                call("umount", "--lazy", DIRECTORY / name)
            shutil.rmtree(DIRECTORY / name, ignore_errors=True)
            api.send("DELETE", f"{VOLUMES}/{name}")


def _create(name: str, claim: Object) -> None:
    # Owned by root, like a new disk: only a Pod's fsGroup makes it writable.
    (DIRECTORY / name).mkdir(parents=True, exist_ok=True)
    if _annotation(claim, BOUNDED) and not (DIRECTORY / name).is_mount():
        size = parse_quantity(claim["spec"]["resources"]["requests"]["storage"])
        call("mount", "-t", "tmpfs", "-o", f"size={size},mode=755", "tmpfs", DIRECTORY / name)
    selected = {"operator": "In", "values": [_annotation(claim, SELECTED_NODE)]}
    where = {"operator": "Exists"} if claim["spec"]["storageClassName"] == MOVABLE else selected
    spec = {
        "local": {"path": str(DIRECTORY / name)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": HOSTNAME, **where}]}]}},
        "capacity": claim["spec"]["resources"]["requests"],
        "accessModes": claim["spec"]["accessModes"],
        "storageClassName": claim["spec"]["storageClassName"],
        "persistentVolumeReclaimPolicy": "Delete",
        "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
    }
    api.send("POST", VOLUMES, {"metadata": {"name": name, "annotations": {PROVISIONED_BY: PROVISIONER}}, "spec": spec})


def _grow(claim: Object, volumes: dict[str, Object]) -> None:
    """The API server has already refused growth that the class does not allow."""
    volume, wanted = claim["spec"]["volumeName"], claim["spec"]["resources"]["requests"]
    if volume in volumes and claim["status"].get("capacity") != wanted:
        if (DIRECTORY / volume).is_mount():
            call("mount", "-o", f"remount,size={parse_quantity(wanted['storage'])}", DIRECTORY / volume)
        api.send("PATCH", f"{VOLUMES}/{volume}", {"spec": {"capacity": wanted}})
        path = "/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}/status".format(**claim["metadata"])
        api.send("PATCH", path, {"status": {"capacity": wanted}})


def _annotation(item: Object, key: str) -> object:
    return item["metadata"].get("annotations", {}).get(key)


if __name__ == "__main__":
    main()
