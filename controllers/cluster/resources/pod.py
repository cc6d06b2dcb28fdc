"""The members' Pod template."""

import math
from copy import deepcopy

from common.api.cluster import Cluster
from common.api.model import Json
from common.api.names import (
    CLIENT_PORT,
    CONFINED,
    DEFAULT_REQUESTS,
    DRAIN_SECONDS,
    GROUP,
    MADE_FOR,
    METRICS_PORT,
    PEER_PORT,
    SERVING,
    STAGE,
    TEMPLATE,
    VOLUME_PATH,
)
from common.api.pods import outside_mesh, security_context
from common.api.record import Record
from common.errors import SpecError
from common.gate import (
    CONFIG_PATH,
    LOGIN_FILE,
    LOGIN_PATH,
    PEERS,
    PERMIT,
    PERMIT_PATH,
    PRESENTS_SECRET,
    SEED_PATH,
    TLS_PATH,
    Permit,
)
from common.kube.credentials import Credentials
from common.kube.merge import strategic_merge
from controllers.cluster.resources.config_map import config_map_name
from controllers.cluster.resources.flags import OWNED, arguments
from controllers.cluster.resources.labels import copied
from controllers.cluster.security.certificates.faults import trust_annotation

GATE_IMAGE = f"{GROUP}/gate-image"
"""What we asked for. The Pod's own field may have been rewritten by podTemplate or a webhook."""
TEMPLATE_WITHOUT_QUOTA = f"{GROUP}/template-without-quota"


def staging_container(pod: Json, image: str, permit: Permit) -> Json:
    """An ephemeral container shares the Pod's node, volume and SELinux label, as no other Pod is sure to."""
    gate = _gate_of(pod)
    return {
        "name": f"{STAGE}{permit.epoch}",
        "image": image,
        "command": ["python", "-m", "agent.stage", permit.encode().replace("$", "$$")],
        "volumeMounts": [mount for mount in gate["volumeMounts"] if not {"subPath", "subPathExpr"} & mount.keys()],
        **{key: gate[key] for key in ("env", "envFrom", "securityContext", "imagePullPolicy") if key in gate},
    }


def live_metadata(cluster: Cluster) -> Json:
    """What is patched onto running Pods. A change of podTemplate's annotations also restarts them."""
    labels = cluster.spec.labels | cluster.spec.pod_template.metadata.labels
    annotations = cluster.spec.annotations | cluster.spec.pod_template.metadata.annotations
    return copied(labels | cluster.selector, annotations)


def pod_template(cluster: Cluster, record: Record, credentials: Credentials) -> Json:
    """Raises SpecError."""
    ours = _spec(cluster, record, credentials)
    try:
        spec = strategic_merge(ours, cluster.spec.pod_template.spec)
        etcd, gate = _guarded(spec, ours, "containers", "etcd"), _guarded(spec, ours, "initContainers", "gate")
        spec["initContainers"] = _in_order(spec["initContainers"], cluster.spec.pod_template.spec)
        own_data = [volume for volume in ours["volumes"] if volume["name"] == record.claim]
        if [volume for volume in spec["volumes"] if volume.get("name") == record.claim] != own_data:
            raise SpecError("spec.podTemplate.spec.volumes", f"the volume `{record.claim}` comes from spec.storage")
        resources = etcd.get("resources", {})
        # A default request above the user's limit would be refused.
        defaults = {
            name: amount for name, amount in DEFAULT_REQUESTS.items() if name not in resources.get("limits", {})
        }
        etcd |= {"image": record.image, "resources": strategic_merge({"requests": defaults}, resources)}
    except (AttributeError, KeyError, TypeError):
        raise SpecError("spec.podTemplate.spec", "it does not have the shape of a Pod's spec") from None
    gate.setdefault("resources", etcd["resources"])  # it runs before etcd, so this adds nothing to the Pod's
    metadata = live_metadata(cluster)
    metadata["labels"] |= {SERVING: "true"}
    metadata["annotations"] |= {TEMPLATE: record.template, GATE_IMAGE: record.gate_image, MADE_FOR: cluster.name}
    metadata["annotations"][TEMPLATE_WITHOUT_QUOTA] = record.template_without_quota
    metadata["annotations"] |= trust_annotation(credentials)
    return {"metadata": outside_mesh(metadata) if record.outside_mesh else metadata, "spec": spec}


def with_gate_image(template: Json, image: str) -> Json:
    """An earlier template, whose gate runs this image unless the spec gave it another."""
    metadata = deepcopy(template["metadata"])
    spec = deepcopy(template["spec"])
    for container in spec.get("initContainers", []):
        if container["name"] == "gate" and container["image"] == metadata["annotations"].get(GATE_IMAGE):
            container["image"] = image
    metadata["annotations"][GATE_IMAGE] = image
    return {"metadata": metadata, "spec": spec}


def with_gate_resources(template: Json, source: Json) -> Json:
    """An earlier template, whose gate has the CPU and memory of the source's. A restore is verified with those."""
    template = deepcopy(template)
    resources = _gate_of(template).setdefault("resources", {})
    wanted = _gate_of(source).get("resources") or {}
    for part in ("requests", "limits"):
        amounts = {name: amount for name, amount in resources.pop(part, {}).items() if name not in DEFAULT_REQUESTS}
        amounts |= {name: amount for name, amount in (wanted.get(part) or {}).items() if name in DEFAULT_REQUESTS}
        if amounts:
            resources[part] = amounts
    return template


def _gate_of(pod: Json) -> Json:
    gate: Json = next(container for container in pod["spec"]["initContainers"] if container["name"] == "gate")
    return gate


def _in_order(init_containers: list[Json], template: Json) -> list[Json]:
    """The gate runs last unless the template gives it a place, because another may have to prepare the volume."""
    places = {container.get("name"): place for place, container in enumerate(template.get("initContainers", []))}
    return sorted(init_containers, key=lambda container: places.get(container.get("name"), math.inf))


def _guarded(merged: Json, ours: Json, kind: str, name: str) -> Json:
    """The merged container, unless the template has changed what keeps the data safe."""
    field = f"spec.podTemplate.spec.{kind}[{name}]"
    container: Json = next((found for found in merged.get(kind, []) if found.get("name") == name), {})
    if any(container.get(key) != ours[kind][0].get(key) for key in ("command", "args")):
        raise SpecError(field, "the operator owns this container's command and args; use spec.options")
    if not all(mount in container.get("volumeMounts", []) for mount in ours[kind][0]["volumeMounts"]):
        raise SpecError(field, "the operator's own volume mounts cannot be changed")
    for variable in (str(entry.get("name")) for entry in container.get("env", [])):
        flag = variable[5:].lower().replace("_", "-") if variable.startswith("ETCD_") else ""
        if OWNED.fullmatch(flag):
            raise SpecError(field, f"the operator owns the flag behind {variable}")
        if any(argument.startswith(f"--{flag}=") for argument in container.get("args", [])):
            raise SpecError(field, f"etcd refuses {variable} beside its flag; use spec.options.{flag}")
    return container


def _spec(cluster: Cluster, record: Record, credentials: Credentials) -> Json:
    secrets = _tls_volumes(cluster, record, credentials)
    data = {"name": record.claim, "mountPath": VOLUME_PATH}
    tls = {name: {"name": f"tls-{name}", "mountPath": f"{TLS_PATH}/{name}", "readOnly": True} for name in secrets}
    etcd = {
        "name": "etcd",
        "command": ["etcd"],
        "args": arguments(cluster, record),
        "env": [
            _field("POD_NAME", "metadata.name"),
            _field("PEERS", f"metadata.annotations['{PEERS}']"),
            {"name": "SETTLED", "valueFrom": {"configMapKeyRef": {"name": config_map_name(cluster), "key": "settled"}}},
            *_etcdctl_settings(cluster),
        ],
        "ports": [
            {"name": name, "containerPort": port}
            for name, port in (("client", CLIENT_PORT), ("peer", PEER_PORT), ("metrics", METRICS_PORT))
        ],
        # /livez needs no quorum, /readyz holds under NOSPACE. Loading may take an hour, a defrag 15 minutes.
        "startupProbe": _probe("/livez", 1, 3600),
        "livenessProbe": _probe("/livez", 10, 100),
        "readinessProbe": _probe("/readyz", 2, 3),
        "lifecycle": {"preStop": {"sleep": {"seconds": DRAIN_SECONDS}}},
        "resources": cluster.spec.resources.dump(),
        "volumeMounts": [data, *tls.values()],
        "securityContext": CONFINED,
    }
    paths = {"gate-orders": CONFIG_PATH, "gate-permit": PERMIT_PATH, "gate-seed": SEED_PATH, "gate-login": LOGIN_PATH}
    presents = [{"name": PRESENTS_SECRET, "value": "true"}] if record.peer_tls.certificate == "Unverified" else []
    gate = {
        "name": "gate",
        "image": record.gate_image,
        "command": ["python", "-m", "agent.gate"],
        "env": [
            _field("POD_NAME", "metadata.name"),
            _field("POD_UID", "metadata.uid"),
            _field("MEMBER_NAMESPACE", "metadata.namespace"),
            *presents,
        ],
        "volumeMounts": [
            data,
            *({"name": name, "mountPath": path, "readOnly": True} for name, path in paths.items()),
            *(mount for name, mount in tls.items() if name.startswith("peer")),  # to check the routes in a join
        ],
        "securityContext": CONFINED,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    permit = {"path": "permit", "fieldRef": {"fieldPath": f"metadata.annotations['{PERMIT}']"}}
    login = {"secretName": cluster.login_name, "optional": True, "items": [{"key": LOGIN_FILE, "path": LOGIN_FILE}]}
    volumes = [
        {"name": "gate-orders", "configMap": {"name": config_map_name(cluster)}},
        {"name": "gate-permit", "downwardAPI": {"items": [permit]}},
        {"name": "gate-seed", "secret": {"secretName": cluster.plan_name("restore"), "optional": True}},
        {"name": "gate-login", "secret": login},
        *({"name": f"tls-{name}", "secret": secret} for name, secret in secrets.items()),
    ]
    if not cluster.spec.is_persistent:
        volumes.append({"name": "data", "emptyDir": cluster.spec.storage.empty_dir or {}})
    return {
        "initContainers": [gate],
        "containers": [etcd],
        "volumes": volumes,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,  # a Service named etcd would set ETCD_* variables
        "securityContext": _security_context(record),
        "topologySpreadConstraints": [
            {
                "topologyKey": key,
                "maxSkew": 1,
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": {"matchLabels": cluster.selector},
            }
            for key in ("kubernetes.io/hostname", "topology.kubernetes.io/zone")
        ],
    }


def _etcdctl_settings(cluster: Cluster) -> list[Json]:
    """So that etcdctl works through kubectl exec. The server's certificate logs in as nobody."""
    settings = {
        "ENDPOINTS": f"https://localhost:{CLIENT_PORT}",
        "CACERT": f"{TLS_PATH}/client-ca/ca.crt",
        "CERT": f"{TLS_PATH}/server/tls.crt",
        "KEY": f"{TLS_PATH}/server/tls.key",
    }
    is_issued = cluster.tls.server_secret == cluster.issued.server
    return [{"name": f"ETCDCTL_{name}", "value": value} for name, value in settings.items() if is_issued]


def _security_context(record: Record) -> Json:
    """Adopted files stay their owner's, because not every volume obeys fsGroup."""
    ours = security_context(record) | {"fsGroupChangePolicy": "OnRootMismatch"}
    if not record.inherited:
        return ours
    user = record.inherited.user
    return ours | {"runAsUser": user, "runAsNonRoot": bool(user)} | dict.fromkeys(("runAsGroup", "fsGroup"), user)


def _tls_volumes(cluster: Cluster, record: Record, credentials: Credentials) -> dict[str, Json]:
    """Named keys only: a CA's Secret can hold its private key too."""
    tls = cluster.tls
    pair = [{"key": key, "path": key} for key in ("tls.crt", "tls.key")]
    peer = (tls.peer_secret or record.tls.peer_secret) if record.peer_tls.needs_secret else ""
    leaves = {"peer": peer, "server": tls.server_secret}
    trusts = {"peer-ca": credentials.peer_trust if peer else None, "client-ca": credentials.client_trust}
    return {name: {"secretName": secret, "items": pair} for name, secret in leaves.items() if secret} | {
        name: {"secretName": trust.secret, "items": [{"key": trust.key, "path": "ca.crt"}]}
        for name, trust in trusts.items()
        if trust
    }


def _field(name: str, path: str) -> Json:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def _probe(path: str, period: int, failures: int) -> Json:
    probe = {"periodSeconds": period, "failureThreshold": failures, "timeoutSeconds": 5}
    return {"httpGet": {"path": path, "port": METRICS_PORT}, **probe}
