"""The PodDisruptionBudget."""

from common.api.cluster import Cluster
from common.api.model import Json
from common.api.record import Record
from common.api.spec import BudgetTemplate
from common.etcd.members import quorum


def budget(cluster: Cluster, record: Record) -> Json | None:
    """It counts the Pod that is about to join, so it is raised before the quorum grows and lowered after it shrank."""
    given = cluster.spec.pod_disruption_budget_template
    if record.asleep or (given is None and record.size < 3):
        return None
    template = given or BudgetTemplate()
    # Beside the source's members, which have a budget of their own, one of ours may go.
    needed = max(len(record.voters) - 1, 0) if record.join else quorum(record.size)
    default = {} if "maxUnavailable" in template.spec else {"minAvailable": needed}
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": cluster.child_metadata(template.metadata.name or cluster.name, template.metadata),
        "spec": default | template.spec | {"selector": {"matchLabels": cluster.selector}},
    }
