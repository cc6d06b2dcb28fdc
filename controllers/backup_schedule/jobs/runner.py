"""Carries out a plan in Kubernetes. A Secret holds the plan and a Job follows it, and these two are all the state."""

import base64
import hashlib
from dataclasses import dataclass
from operator import itemgetter
from typing import Literal

from backup.errors import BackupRefused
from backup.restore.plan import FILE, RestorePlan
from common.api.cluster import is_made_for
from common.api.model import Json
from common.api.names import GROUP
from common.backoff import Backoff
from common.digest import digest
from common.kube.client import secret_with
from common.kube.pods import container_status
from common.units import timestamp
from controllers.backup_schedule.jobs.outcome import state_of
from controllers.backup_schedule.jobs.pod import CONTAINER, PURPOSE, pod_template
from controllers.backup_schedule.jobs.steps import JobState
from controllers.runtime.context import Context

Purpose = Literal["restore", "drill", "restore-keys"]
_CHECKSUM = f"{GROUP}/plan-checksum"
_DEADLINE = 2 * 3600


@dataclass
class _Objects:
    may_exist: bool = True
    """At first they may, because an earlier process may have left them."""


@dataclass(frozen=True)
class Runner:
    ctx: Context
    purpose: Purpose
    backoff: Backoff
    """Paces the attempts at this purpose."""

    @property
    def may_have_objects(self) -> bool:
        return self.ctx.state(_Objects).may_exist

    async def load(self, id: str | None = None) -> RestorePlan | None:
        """The saved plan, unless it is edited or has another ID. It is untrusted: a tenant can forge the checksum."""
        secret = await self._secret()
        if not secret:
            return None
        if not self._is_ours(secret):
            raise BackupRefused(f"the Secret {self._name} exists and was not made by this operator")
        self.ctx.state(_Objects).may_exist = True
        try:
            packed = base64.b64decode(secret["data"][FILE])
            plan = RestorePlan.unpack(packed)
        except (BackupRefused, KeyError, OSError, EOFError):
            return None
        is_intact = secret["metadata"].get("annotations", {}).get(_CHECKSUM) == hashlib.sha256(packed).hexdigest()
        return plan if is_intact and _fits_status(plan) and id in (None, plan.id) else None

    async def save(self, plan: RestorePlan) -> None:
        packed = plan.pack()
        metadata = self._metadata(self._name)
        metadata["annotations"] |= {_CHECKSUM: hashlib.sha256(packed).hexdigest()}
        self.ctx.state(_Objects).may_exist = True
        await self.ctx.kube.apply(secret_with(metadata, {FILE: packed}), self.ctx.owner.manager)

    async def job_state(self, plan: RestorePlan) -> JobState | None:
        """None if this plan has no Job."""
        name = (await self._render(plan))["metadata"]["name"]
        job = next((job for job in await self._jobs() if job["metadata"]["name"] == name), None)
        if not job:
            return None
        selector = {"batch.kubernetes.io/controller-uid": job["metadata"]["uid"]}
        pods = await self.ctx.kube.list("Pod", self.ctx.cluster.namespace, selector)
        return state_of(job, pods[0] if pods else {}, plan)

    async def start(self, plan: RestorePlan) -> None:
        """The Job of any other plan ends."""
        await self.stop()
        await self.ctx.kube.create(await self._render(plan))

    async def running_pods(self) -> list[Json]:
        """Without those whose deletion is overdue, which a dead node would never confirm."""
        pods = await self.ctx.kube.list("Pod", self.ctx.cluster.namespace, self._labels)
        moment = timestamp(self.ctx.clock.now())
        alive = (pod for pod in pods if pod["metadata"].get("deletionTimestamp", moment) >= moment)
        return [pod for pod in alive if "running" in container_status(pod, CONTAINER).get("state", {})]

    async def last_line(self) -> str:
        """Of the running Pod's log."""
        for pod in await self.running_pods():
            return await self.ctx.kube.log(pod, container=CONTAINER, tailLines="1", limitBytes="8192")
        return ""

    async def stop(self) -> None:
        """Deletes the Job: a container that a webhook has added may never exit, and would keep using the quota."""
        for job in filter(self._is_ours, await self._jobs()):
            await self.ctx.kube.delete(job)

    async def clear(self) -> None:
        """Deletes the Job and the plan. A repeat makes no call."""
        if not self.may_have_objects:
            return
        await self.stop()
        secret = await self._secret()
        if secret and self._is_ours(secret):
            await self.ctx.kube.delete(secret)
        self.ctx.state(_Objects).may_exist = False

    async def _render(self, plan: RestorePlan) -> Json:
        cluster = self.ctx.cluster
        member = min((pod["metadata"] for pod in await self.ctx.children("Pod")), key=itemgetter("name"), default=None)
        pod = pod_template(cluster, plan, self.ctx.settings.agent_image, self._metadata(self._name), member)
        # Another plan or template gets another Job. Its name becomes a label, which has at most 63 characters.
        name = f"{cluster.name[:41].rstrip('-.')}-{self.purpose}-{digest([cluster.uid, plan.digest, pod])[:8]}"
        spec = {"backoffLimit": 0, "activeDeadlineSeconds": _DEADLINE, "template": pod}
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": self._metadata(name), "spec": spec}

    async def _jobs(self) -> list[Json]:
        return await self.ctx.kube.list("Job", self.ctx.cluster.namespace, self._labels)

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


def _fits_status(plan: RestorePlan) -> bool:
    texts = plan.backup + plan.store + plan.folder + plan.timeline + plan.time + plan.caveat
    return len(texts) < 8192 and 0 <= plan.revision < 2**63
