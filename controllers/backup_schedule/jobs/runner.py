"""Carries out a plan in Kubernetes. A Secret holds the plan and a Job follows it, and these two are all the state."""

import base64
import hashlib
from dataclasses import dataclass
from operator import itemgetter
from typing import Literal

from backup.errors import BackupRefused
from backup.restore.plan import FILE, RestorePlan, VerifyResult
from common.api.cluster import is_made_for
from common.api.model import Json
from common.api.names import GROUP
from common.digest import digest
from common.kube.pods import container_status
from common.units import timestamp
from controllers.backup_schedule.jobs.pod import CONTAINER, PURPOSE, pod_template
from controllers.runtime.context import Context

Purpose = Literal["restore", "drill", "restore-keys"]
LOST = "the Job lost its Pod or its node, and starts again"
_CHECKSUM = f"{GROUP}/plan-checksum"
_DEADLINE = 2 * 3600


@dataclass(frozen=True)
class VerifyJob:
    ctx: Context
    purpose: Purpose

    async def plan(self) -> RestorePlan | None:
        """The saved plan, or None if it is missing or edited. It stays untrusted: a tenant can forge the checksum."""
        if not (secret := await self._secret()):
            return None
        if not self._is_ours(secret):
            raise BackupRefused(f"the Secret {self._name} exists and was not made by this operator")
        try:
            packed = base64.b64decode(secret["data"][FILE])
            plan = RestorePlan.unpack(packed)
        except (BackupRefused, KeyError, OSError, EOFError):
            return None
        checksum = secret["metadata"].get("annotations", {}).get(_CHECKSUM)
        if not checksum and self.purpose == "restore":  # gates may be building from an earlier release's plan
            plan = plan.model_copy(update={"signed": 0})
        elif checksum != hashlib.sha256(packed).hexdigest():
            return None
        fits_status = (
            len(plan.backup + plan.folder + plan.timeline + plan.time + plan.caveat) < 8192
            and 0 <= plan.revision < 2**63
        )
        return plan if fits_status else None

    async def save(self, plan: RestorePlan) -> None:
        packed, metadata = plan.pack(), self._metadata(self._name)
        metadata["annotations"] |= {_CHECKSUM: hashlib.sha256(packed).hexdigest()}
        if self.purpose != "drill":  # like the PVCs, it must outlive an EtcdCluster that is deleted and made again
            del metadata["ownerReferences"]
        data = {FILE: base64.b64encode(packed).decode()}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
        await self.ctx.kube.apply(secret, self.ctx.owner.manager)

    async def run(self, plan: RestorePlan) -> VerifyResult | str:
        """The result for the saved plan, or what the Job is waiting for."""
        cluster, kube = self.ctx.cluster, self.ctx.kube
        member = min((pod["metadata"] for pod in await self.ctx.children("Pod")), key=itemgetter("name"), default=None)
        pod = pod_template(cluster, self.ctx.settings.agent_image, self._metadata(self._name), member)
        # Another plan or template gets another Job. Its name becomes a label, which has at most 63 characters.
        name = f"{cluster.name[:41].rstrip('-.')}-{self.purpose}-{digest([cluster.uid, plan.digest, pod])[:8]}"
        job = await self._only_job(name)
        if not job:
            spec = {"backoffLimit": 0, "activeDeadlineSeconds": _DEADLINE, "template": pod}
            body = {"apiVersion": "batch/v1", "kind": "Job", "metadata": self._metadata(name), "spec": spec}
            job = await kube.create(body)
        pods = await kube.list("Pod", cluster.namespace, {"batch.kubernetes.io/controller-uid": job["metadata"]["uid"]})
        pod = pods[0] if pods else {}
        result = outcome(job, pod, plan)
        if was_disrupted(job, pod) and (isinstance(result, str) or (result.error and not result.final)):
            await kube.delete(job)
            return LOST
        return result

    async def running_pods(self) -> list[Json]:
        """Without those whose deletion is overdue, which a dead node would never confirm."""
        pods, moment = (
            await self.ctx.kube.list("Pod", self.ctx.cluster.namespace, self._labels),
            timestamp(self.ctx.clock.now()),
        )
        alive = (pod for pod in pods if pod["metadata"].get("deletionTimestamp", moment) >= moment)
        return [pod for pod in alive if "running" in container_status(pod, CONTAINER).get("state", {})]

    async def last_line(self) -> str:
        """Of the running Pod's log."""
        for pod in await self.running_pods():
            return await self.ctx.kube.log(pod, container=CONTAINER, tailLines="1", limitBytes="8192")
        return ""

    async def stop(self) -> None:
        """Deletes the Job: a container that a webhook has added may never exit, and would keep using the quota."""
        await self._only_job("")

    async def clear(self) -> None:
        await self.stop()
        if (secret := await self._secret()) and self._is_ours(secret):
            await self.ctx.kube.delete(secret)

    async def _only_job(self, name: str) -> Json | None:
        jobs = await self.ctx.kube.list("Job", self.ctx.cluster.namespace, self._labels)
        for job in jobs:
            if job["metadata"]["name"] != name and self._is_ours(job):
                await self.ctx.kube.delete(job)
        return next((job for job in jobs if job["metadata"]["name"] == name), None)

    async def _secret(self) -> Json | None:
        return await self.ctx.kube.get("Secret", self.ctx.cluster.namespace, self._name)

    @property
    def _name(self) -> str:
        return self.ctx.cluster.plan_name(self.purpose)

    @property
    def _labels(self) -> dict[str, str]:
        return self.ctx.cluster.selector | {"app.kubernetes.io/name": "etcd-job", PURPOSE: self.purpose}

    def _metadata(self, name: str) -> Json:
        metadata = self.ctx.cluster.child_metadata(name)
        return metadata | {"labels": metadata["labels"] | self._labels}

    def _is_ours(self, found: Json) -> bool:
        return is_made_for(found["metadata"], self.ctx.cluster.owner_reference)


def was_disrupted(job: Json, pod: Json) -> bool:
    """Its Pod was deleted, or its node restarted. On a dead node it would never end, nor would its Job."""
    causes = {part.get("reason") for part in (pod.get("status", {}), *job.get("status", {}).get("conditions", []))}
    if causes & {"Evicted", "DeadlineExceeded"}:  # it took too much disk, memory or time, and would again
        return False
    ended = container_status(pod, CONTAINER).get("state", {}).get("terminated", {})
    lost = ended.get("reason") in ("Unknown", "ContainerStatusUnknown") if ended else _has_lost_its_sandbox(pod)
    return lost or "deletionTimestamp" in pod.get("metadata", {})


def _has_lost_its_sandbox(pod: Json) -> bool:
    """Once a Pod that never restarts has had a container, the kubelet makes it no new sandbox. It stays pending."""
    status = pod.get("status", {})
    conditions = {condition["type"]: condition["status"] for condition in status.get("conditions", [])}
    containers = status.get("containerStatuses", [])
    return conditions.get("PodReadyToStartContainers") == "False" and any("containerID" in c for c in containers)


def outcome(job: Json, pod: Json, plan: RestorePlan) -> VerifyResult | str:
    """The Job's result, or what it waits for. A Job that dies without a result says nothing about the backup."""
    name, state = job["metadata"]["name"], container_status(pod, CONTAINER).get("state", {})
    if ended := state.get("terminated"):
        try:
            result = VerifyResult.parse(ended.get("message", "").encode(), "the result")
        except BackupRefused:
            detail = ended.get("message", "").strip().rpartition("\n")[2][:300]
            if ended.get("reason") == "OOMKilled":
                detail = "and has the gates' limits; raise the memory limit of `gate` in spec.podTemplate"
            return VerifyResult(error=f"the Job ended without a result ({ended.get('reason')}) {detail}".strip())
        if result.plan != plan.digest:
            return VerifyResult(error="the Job was given an earlier plan")
        # The namespace's owner can make the Pod say anything, and this goes into status.
        if not result.error and not ((result.checksum or plan.target) and 0 <= result.revision < 2**63):
            return VerifyResult(error="the Job's result has no checksum or no valid revision")
        return result
    for condition in job.get("status", {}).get("conditions", []):
        if condition["type"] in ("Failed", "FailureTarget", "Complete") and condition["status"] == "True":
            cause = pod.get("status", {}).get("message") or condition.get("message", "its Pod is gone")
            return VerifyResult(error=f"the Job ended without a result: {cause}")
    if not pod:
        return f"the Job {name} has no Pod yet; if that lasts, its Events say why"
    obstacles = [c.get("message") for c in pod["status"].get("conditions", []) if c.get("reason") == "Unschedulable"]
    if obstacle := next(iter(obstacles), None) or state.get("waiting", {}).get("message"):
        return f"the Job {name} cannot start: {obstacle}"
    return f"the Job {name} is restoring it"
