"""The part of the Job controller and the kubelet, on an API server that has neither."""


async def end_job(kube, namespace, terminated):
    """Gives the only Job a Pod whose container has ended in that way."""
    (job,) = await kube.list("Job", namespace)
    template = job["spec"]["template"]
    metadata = template["metadata"] | {"generateName": "job-", "namespace": namespace}
    pod = await kube.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]})
    pod["status"] = {"containerStatuses": [{"name": "prove", "state": {"terminated": terminated}}]}
    await kube.apply(pod, "kubelet", "status")
