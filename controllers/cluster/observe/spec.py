"""Checks the spec, and reads the desired state from it."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from common.api.cluster import Cluster
from common.api.model import Json
from common.api.names import ORDINALS
from common.api.spec import Maintenance, Spec
from common.cron import parse_schedule
from common.digest import digest
from common.errors import SecretMissing, SpecError
from common.etcd.versions import OLDEST, SERIES, Version, image_version
from common.kube.credentials import Credentials, NotIssued
from common.kube.quantity import parse_quantity
from common.units import parse_duration
from controllers.cluster.observe.options import check_options
from controllers.cluster.plan.desired import LONGEST_TEXT, DesiredState, Window
from controllers.cluster.resources.flags import required_peer_name, user_options
from controllers.cluster.security.certificates.faults import certificate_faults
from controllers.runtime.settings import Settings

_REQUESTS = ("restore", "restart", "replace-member", "restore-keys", "adopt", "cutover", "takeover")
_SMALLEST_VOLUME = 64 * 2**20


def minimal_spec(
    cluster: Cluster, credentials: Credentials, settings: Settings, now: datetime, pods: Iterable[Json] = ()
) -> DesiredState:
    """What healing needs, which can be read from any spec."""
    spec = cluster.spec
    try:
        size = _volume_size(cluster)
    except SpecError:
        size = ""
    return DesiredState(
        volume_size=size,
        max_size="" if spec.external else str(spec.storage.max_size or ""),
        replicas=spec.replicas,
        paused=spec.paused,
        standby=spec.standby,
        persistent=spec.is_persistent,
        gate_image=settings.agent_image,
        peer_urls=tuple(member.peer_url for member in cluster.declared_members),
        tls=cluster.tls,
        tls_enabled=spec.security.tls.enabled,
        tls_obstacle=cluster.tls_choice(cluster.status.record).obstacle,
        peer_name=required_peer_name(cluster, cluster.status.record),
        auth=spec.security.enable_auth,
        names_password=bool(spec.security.root_password_secret),
        has_password=bool(credentials.password),
        external=spec.external is not None,
        joins=spec.bootstrap.join is not None,
        replace_after=parse_duration(spec.recovery.replace_after) if spec.recovery.replace_after else None,
        recover=spec.recovery.on_quorum_loss == "Recover",
        backs_up=spec.backup is not None,
        own_folder=cluster.backup_place,
        starts_empty=spec.bootstrap.empty,
        bootstrap_request=cluster.bootstrap_request,
        requests={kind: cluster.annotation(kind) for kind in _REQUESTS},
        certificate_faults={} if spec.external else certificate_faults(cluster, credentials, now, pods),
        annotate=f"kubectl -n {cluster.namespace} annotate --overwrite etcdcluster {cluster.name}",
        kubectl=f"kubectl -n {cluster.namespace}",
        target=f"{cluster.name} -n {cluster.namespace}",
        cluster_uid=cluster.uid,
        window=read_window(spec.maintenance, now) if spec.maintenance else None,
    )


def read_window(maintenance: Maintenance, moment: datetime) -> Window:
    try:
        schedule = parse_schedule(maintenance.schedule, maintenance.time_zone, "spec.maintenance")
        if (duration := parse_duration(maintenance.duration)) < timedelta(minutes=1):
            raise SpecError("spec.maintenance.duration", "it must be at least 1m")
    except SpecError as error:
        return Window(fault=str(error))
    return Window(schedule.next_after(moment - duration) <= moment, schedule.next_after(moment))


def invalidated(desired: DesiredState, error: SpecError) -> DesiredState:
    """Marks the spec as invalid. A bad TLS Secret also counts against every member, as no new Pod could mount it."""
    faults = dict.fromkeys(ORDINALS, str(error)) if error.field.startswith("spec.security.tls") else {}
    desired = replace(desired, certificate_faults=faults or desired.certificate_faults)
    return replace(
        desired,
        invalid=str(error),
        lacks_secret=isinstance(error, SecretMissing),
        awaits_certificates=isinstance(error, NotIssued),
    )


def read_spec(
    cluster: Cluster, credentials: Credentials, settings: Settings, now: datetime, pods: Iterable[Json] = ()
) -> DesiredState:
    """Raises SpecError."""
    cluster.check_size()
    spec = cluster.spec
    version, image = _version_and_image(spec)
    options = user_options(spec)
    check_options(options, version or _running_version(cluster))
    _volume_size(cluster)
    if not isinstance(spec.storage_class, str | None):
        raise SpecError("spec.storage.volumeClaimTemplate.spec.storageClassName", "it must be a string")
    point = source.point if (source := spec.bootstrap_restore) else ""
    texts = {"image": image, "bootstrap.restore.point": point, "storage.storageClass": spec.storage_class or ""}
    if long := [name for name, text in texts.items() if len(text) > LONGEST_TEXT]:
        raise SpecError(f"spec.{long[0]}", f"it is longer than {LONGEST_TEXT} characters")
    trust = [trust and trust.bundle for trust in (credentials.peer_trust, credentials.client_trust)]
    # As written, reserved keys included: the hash must stay what earlier releases made of it.
    annotations = cluster.raw.get("spec", {}).get("podTemplate", {}).get("metadata", {}).get("annotations", {})
    pod = _without_image(spec.pod_template.spec)
    config = [pod, annotations, spec.storage.empty_dir, cluster.tls.dump(), trust]
    if resources := spec.resources.dump():
        config.append(resources)
    other_options = {name: value for name, value in options.items() if name != "quota-backend-bytes"}
    return replace(
        minimal_spec(cluster, credentials, settings, now, pods),
        version=version,
        image=image,
        repository=settings.etcd_repository,
        config=digest([options, *config]),
        config_without_quota=digest([other_options, *config]),
        storage_class=spec.storage_class,
        quota=int(options.get("quota-backend-bytes", 0)),
        signs_tokens=options.get("auth-token", "").startswith("jwt"),
        restricts_peers=bool(re.search(r"(?i)peer|cipher|tls[-_]m", json.dumps([options, pod]))),
        bootstrap=source,
        origin=_origin(cluster),
    )


def _running_version(cluster: Cluster) -> Version | None:
    version = cluster.status.record.version
    return Version.parse(version) if version else None


def _volume_size(cluster: Cluster) -> str:
    """Raises SpecError."""
    inherited = cluster.status.record.inherited
    try:
        size = cluster.spec.storage_size(inherited.size if inherited else "")
        if parse_quantity(size) < _SMALLEST_VOLUME:
            raise ValueError(f"{size} is too small for etcd; did you mean Gi?")
    except ValueError as error:
        raise SpecError("spec.storage.size", str(error)) from None
    except AttributeError:
        raise SpecError("spec.storage.volumeClaimTemplate.spec.resources", "it must hold requests.storage") from None
    return size


def check_source(spec: Spec) -> None:
    """Only for a cluster without data: an adopted one may well have begun from a PVC."""
    source = spec.bootstrap.restore and spec.bootstrap.restore.source
    field = "spec.bootstrap.restore.source"
    if source and not source.s3:
        advice = "Upload the snapshot file to a bucket, and name it in source.s3"
        raise SpecError(field, f"the operator restores only from a bucket, not from a PVC. {advice}")
    if source and source.s3 and re.search(r"#|\s--", source.s3.key):
        raise SpecError(f"{field}.s3.key", "it cannot have # or a space before --. Copy the file to another key")
    if source and spec.bootstrap.restore and spec.bootstrap.restore.point != "latest":
        raise SpecError(field, "give either this or a point")


def _origin(cluster: Cluster) -> str:
    spec = cluster.spec
    if not spec.bootstrap_restore:
        return ""
    store = spec.bootstrap_store
    own_folder = cluster.backup_place or None
    return digest([cluster.bootstrap_request, store and store.dump(), spec.bootstrap_encryption_secret, own_folder])


def _containers(pod: Mapping[str, object]) -> list[dict[str, object]]:
    containers = pod.get("containers") or []
    if not isinstance(containers, list) or not all(isinstance(container, dict) for container in containers):
        raise SpecError("spec.podTemplate.spec.containers", "must be a list of containers")
    return containers


def _without_image(pod: Mapping[str, object]) -> Mapping[str, object]:
    """The record has the image, which changes only once its version is accepted."""
    return {**pod, "containers": [c | {"image": ""} if c.get("name") == "etcd" else c for c in _containers(pod)]}


def _version_and_image(spec: Spec) -> tuple[Version | None, str]:
    in_template = [c.get("image") for c in _containers(spec.pod_template.spec) if c.get("name") == "etcd"]
    image = str(next(filter(None, in_template), spec.image)).strip()
    tagged = image_version(image)
    try:
        version = Version.parse(spec.version) if spec.version.strip() else tagged
    except ValueError as error:
        raise SpecError("spec.version", str(error)) from None
    if tagged and tagged != version:
        raise SpecError("spec.version", f"{version} contradicts the tag of the image {image}")
    if version and (version < OLDEST or version.series not in SERIES):
        field = "spec.version" if spec.version else "spec.image"
        raise SpecError(field, f"etcd {version} is not supported; use {OLDEST} up to any v{SERIES[-1]}")
    return version, image
