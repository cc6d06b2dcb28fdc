"""The Pod of a verify Job. It runs under the gates' conditions, so that what would stop them stops it first."""

import re
from typing import Any

from kubernetes.utils.quantity import parse_quantity

from backup.restore.plan import RestorePlan
from common.api.cluster import Cluster
from common.api.model import Json
from common.api.names import CONFINED, DEFAULT_REQUESTS, GROUP, VOLUME_PATH
from common.api.pods import meshed_like, outside_mesh, security_context
from common.api.spec import Metadata
from common.errors import SpecError
from common.kube.merge import strategic_merge
from controllers.backup_schedule.jobs import disk

CONTAINER = "prove"
PURPOSE = f"{GROUP}/job"

_FROM_THE_MEMBERS = (
    "dnsConfig",
    "dnsPolicy",
    "hostAliases",
    "hostUsers",
    "imagePullSecrets",
    "runtimeClassName",
    "securityContext",
    "serviceAccountName",
    "tolerations",
)
# Kubernetes would wait five minutes before it gives up a Pod on a dead node. The first toleration that matches counts.
_LEAVE_A_DEAD_NODE = [
    {"key": f"node.kubernetes.io/{taint}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 20}
    for taint in ("not-ready", "unreachable")
]


def pod_template(cluster: Cluster, plan: RestorePlan, image: str, secret: Json, member: Json | None = None) -> Json:
    """`secret` is the metadata of the plan's Secret, and `member` that of a member's Pod. Raises SpecError."""
    template = cluster.spec.job_pod_template
    try:
        spec = strategic_merge(_own_spec(cluster, image, secret), _inherited(cluster, plan))
        spec = strategic_merge(spec, template.spec)
        given = spec.get("tolerations") or []  # the members' may tolerate a dead node for ever
        spec["tolerations"] = (
            given + _LEAVE_A_DEAD_NODE if "tolerations" in template.spec else _LEAVE_A_DEAD_NODE + given
        )
    except (AttributeError, KeyError, TypeError, ValueError, ArithmeticError):
        raise SpecError("spec.jobPodTemplate", "it or spec.podTemplate does not have the shape of a Pod") from None
    metadata = cluster.child_metadata("", template.metadata)
    own = {key: secret["labels"][key] for key in (*cluster.selector, PURPOSE)}
    metadata["labels"] |= own
    return {"metadata": meshed_like(metadata, member) if member else outside_mesh(metadata), "spec": spec}


def _own_spec(cluster: Cluster, image: str, secret: Json) -> Json:
    program = "agent.restore_keys" if secret["labels"][PURPOSE] == "restore-keys" else "agent.prove"
    fields = {"POD_NAME": "metadata.name", "POD_UID": "metadata.uid"}
    container = {
        "name": CONTAINER,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["python", "-m", program, "/plan", "/work", "/dev/termination-log"],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": CONFINED,
        # The gates' own variables may refer to these two, and to the path of their data volume.
        "env": [{"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in fields.items()],
        "volumeMounts": [
            {"name": "plan", "mountPath": "/plan", "readOnly": True},
            {"name": "work", "mountPath": "/work"},
            {"name": "work", "mountPath": VOLUME_PATH},
        ],
    }
    return {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": security_context(cluster.status.record),
        "containers": [container],
        "volumes": [{"name": "plan", "secret": {"secretName": secret["name"]}}, {"name": "work", "emptyDir": {}}],
    }


def _inherited(cluster: Cluster, plan: RestorePlan) -> Json:
    """What the spec gives the gates. A variable or volume that jobPodTemplate has is replaced, not merged."""
    members = cluster.spec.pod_template.spec
    job = cluster.spec.job_pod_template.spec
    gate = _named(members, "initContainers").get("gate", {})
    job_container = _named(job, "containers").get(CONTAINER, {})
    volumes = _named(members, "volumes")
    mounts = [
        mount | {"name": "work"} if mount["name"] == "data" else mount
        for mount in gate.get("volumeMounts") or []
        if mount.get("name") in ("data", *volumes) and mount["mountPath"] not in ("/plan", "/work")
    ]
    needed = {mount["name"] for mount in mounts} - {"plan", "work", *_named(job, "volumes")}
    metadata = cluster.spec.pod_template.metadata
    own_env = _named(job_container, "env")
    etcd = {"resources": cluster.spec.resources.dump()}
    etcd = strategic_merge(etcd, _named(members, "containers").get("etcd", {}))
    container: Json = {
        "name": CONTAINER,
        "resources": _resources(gate, etcd, job_container, plan if _works_on_the_node(job) else None),
        "env": [_resolved(entry, metadata) for name, entry in _named(gate, "env").items() if name not in own_env],
        "volumeMounts": mounts,
        **{key: gate[key] for key in ("envFrom", "securityContext") if key in gate},
    }
    spec = {"containers": [container], "volumes": [volumes[name] for name in sorted(needed)]}
    inherited: Json = _renamed(spec)
    return inherited | {key: members[key] for key in _FROM_THE_MEMBERS if key in members}


def _works_on_the_node(job: Json) -> bool:
    """Whether the volume `work` is still an emptyDir on the node's disk, which counts as ephemeral storage."""
    work = _named(job, "volumes").get("work", {})
    has_other_source = any(value for key, value in work.items() if key not in ("name", "emptyDir"))
    return not has_other_source and (work.get("emptyDir") or {}).get("medium") != "Memory"


def _resources(gate: Json, etcd: Json, job_container: Json, plan: RestorePlan | None) -> Json:
    """The gates' CPU and memory, and the plan's disk. The gates build on the PVC, so their storage says nothing."""
    given = (gate if gate.get("resources") is not None else etcd).get("resources") or {}
    own = job_container.get("resources") or {}
    requests, limits = (
        {name: amount for name, amount in (given.get(part) or {}).items() if name in DEFAULT_REQUESTS}
        for part in ("requests", "limits")
    )
    if gate.get("resources") is None:
        requests = {name: amount for name, amount in DEFAULT_REQUESTS.items() if name not in limits} | requests
    if plan:
        requests["ephemeral-storage"] = disk.request(plan)
        limits["ephemeral-storage"] = disk.limit(plan)
    # A request above the limit would be refused, so the inherited value is adjusted to the Job's own.
    for ours, theirs, choose in ((requests, own.get("limits"), min), (limits, own.get("requests"), max)):
        for name, amount in (theirs or {}).items():
            if amount is not None and ours.get(name) is not None:
                ours[name] = choose(ours[name], amount, key=parse_quantity)
    return {"requests": requests, "limits": limits}


def _resolved(variable: Json, members: Metadata) -> Json:
    """The Job's Pod lacks the members' labels and annotations, so a variable that reads one gets its value."""
    path = ((variable.get("valueFrom") or {}).get("fieldRef") or {}).get("fieldPath", "")
    found = re.fullmatch(r"metadata\.(labels|annotations)\['(.+)'\]", path)
    if found and (value := getattr(members, found[1]).get(found[2])):
        return {"name": variable["name"], "value": value.replace("$", "$$")}
    return variable


def _renamed(value: Any) -> Any:
    """The downward API names the container whose resources it reads."""
    if isinstance(value, dict):
        return {key: CONTAINER if key == "containerName" else _renamed(item) for key, item in value.items()}
    return list(map(_renamed, value)) if isinstance(value, list) else value


def _named(spec: Json, key: str) -> dict[str, Json]:
    return {item["name"]: item for item in spec.get(key) or [] if "name" in item}
