"""What a Job and its Pod say about the plan that they follow. No I/O."""

from backup.errors import BackupRefused
from backup.restore.plan import RestorePlan, VerifyResult
from common.api.model import Json
from common.kube.pods import container_status
from controllers.backup_schedule.jobs.pod import CONTAINER
from controllers.backup_schedule.jobs.steps import JobState, Lost, Running


def state_of(job: Json, pod: Json, plan: RestorePlan) -> JobState:
    result = result_of(job, pod, plan)
    if result and (result.final or not result.error):
        return result
    if was_disrupted(job, pod):
        return Lost()
    return result or Running(_waits_for(job, pod))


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


def result_of(job: Json, pod: Json, plan: RestorePlan) -> VerifyResult | None:
    """None until the Job has ended. One that dies without a result says nothing about the backup."""
    if ended := container_status(pod, CONTAINER).get("state", {}).get("terminated"):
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
    return None


def _waits_for(job: Json, pod: Json) -> str:
    name = job["metadata"]["name"]
    state = container_status(pod, CONTAINER).get("state", {})
    if not pod:
        return f"the Job {name} has no Pod yet; if that lasts, its Events say why"
    obstacles = [c.get("message") for c in pod["status"].get("conditions", []) if c.get("reason") == "Unschedulable"]
    if obstacle := next(iter(obstacles), None) or state.get("waiting", {}).get("message"):
        return f"the Job {name} cannot start: {obstacle}"
    return f"the Job {name} is restoring it"
