"""The PodDisruptionBudget."""

from common.api.cluster import Cluster
from common.api.model import Json
from common.api.record import Record
from common.api.spec import BudgetTemplate
from common.etcd.members import quorum


def budget(cluster: Cluster, record: Record) -> Json | None:
    """It counts the Pod that is about to join, so it is raised before the quorum grows and lowered after it shrank."""
    if record.asleep or not record.size:
        return None
    template = cluster.spec.pod_disruption_budget_template or BudgetTemplate()
    default = {} if "maxUnavailable" in template.spec else {"minAvailable": _needed(record)}
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": cluster.child_metadata(template.metadata.name or cluster.name, template.metadata),
        "spec": default | template.spec | {"selector": {"matchLabels": cluster.selector}},
    }


def _needed(record: Record) -> int:
    """With one or two members that is all of them. Their nodes may be drained in order to be deleted."""
    if not record.join:
        return quorum(record.size)
    # Beside the source's members, which have a budget of their own, one of ours may go.
    all_but_one = max(len(record.voters) - 1, 0)
    return max(all_but_one, quorum(record.size)) if record.join.cutover else all_but_one
