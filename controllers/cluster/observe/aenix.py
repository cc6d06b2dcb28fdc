"""What the aenix operator's Pods run with, so that ours can take their place."""

import re

from common.api.model import Json
from common.api.names import DATA_DIRECTORY, VOLUME_PATH
from common.api.record import Inherited
from common.kube.pods import data_volume, etcd_container, etcd_flags, quota_of
from common.kube.quantity import parse_quantity
from controllers.cluster.observe.inventory import PVC_KIND, Inventory
from controllers.cluster.plan.desired import LONGEST_TEXT
from controllers.cluster.plan.state import AenixSettings, LeftBehind

_QUOTA_SHARE = 0.95
_COMPACTION = "5m"


def left_behind(inventory: Inventory, user: int) -> tuple[LeftBehind, ...]:
    """No Pod is left to read the settings from, so they are the aenix operator's defaults."""
    by_claim = inventory.aenix_pvcs
    named = inventory.cluster.spec.storage.volume_claim_template.metadata.name or "data"
    found = []
    for claim in [named] if named in by_claim else by_claim:
        sizes = (str(pvc["spec"]["resources"]["requests"]["storage"]) for pvc in by_claim[claim].values())
        size = min(sizes, key=parse_quantity)
        quota = int(parse_quantity(size) * _QUOTA_SHARE)
        inherited = Inherited(claim=claim, size=size, quota=quota, compaction=_COMPACTION, user=user)
        found.append(LeftBehind(inherited, tuple(by_claim[claim])))
    return tuple(found)


def aenix_settings(inventory: Inventory) -> AenixSettings:
    found = [_of_pod(inventory, pod) for pod in inventory.own_pods]
    if faulty := next((settings for settings in found if settings.fault), None):
        return faulty
    if len({(s.inherited.claim, s.inherited.user) for s in found if s.inherited}) > 1:
        return AenixSettings(fault="the Pods differ in their volumes or their users")
    return next(iter(found), AenixSettings())


def _of_pod(inventory: Inventory, pod: Json) -> AenixSettings:
    name = pod["metadata"]["name"]
    spec = pod["spec"]
    etcd = etcd_container(spec)
    flags = etcd_flags(spec)
    volume = data_volume(spec)
    pvc_name = volume.get("persistentVolumeClaim", {}).get("claimName", "")
    claim = re.fullmatch(rf"([-a-z0-9]{{1,63}})-{re.escape(name)}", pvc_name)
    mounts = [mount for mount in etcd.get("volumeMounts", []) if mount["mountPath"].startswith(VOLUME_PATH)]
    is_whole = len(mounts) == 1 and not {"subPath", "subPathExpr"} & mounts[0].keys() and "wal-dir" not in flags
    if not (
        is_whole and flags.get("data-dir") == f"{VOLUME_PATH}/{DATA_DIRECTORY}" and (claim or "emptyDir" in volume)
    ):
        return AenixSettings(fault=f"{name} does not keep its data on its own PVC or emptyDir at {VOLUME_PATH}")
    pvc = inventory.objects.get((PVC_KIND, pvc_name))
    users = (part.get("securityContext", {}).get("runAsUser") for part in (etcd, spec))
    is_periodic = flags.get("auto-compaction-mode", "periodic") == "periodic"
    inherited = Inherited(
        claim=claim[1] if claim else "",
        size=str(pvc["spec"]["resources"]["requests"]["storage"]) if pvc else "",
        quota=quota_of(spec, None),
        compaction=flags.get("auto-compaction-retention", "")[:32] if is_periodic else "",
        user=next((user for user in users if user is not None), 0),
    )
    return AenixSettings(inherited, etcd["image"][:LONGEST_TEXT])
