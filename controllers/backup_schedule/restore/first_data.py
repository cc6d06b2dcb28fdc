"""What a cluster without data starts from. Its manifest may have stood in Git through the cluster's earlier lives."""

from backup.catalog.location import Catalog
from backup.errors import ChoiceNeeded, Option
from common.api.cluster import Cluster
from common.api.requests import PointOptions
from common.digest import digest
from common.units import now
from controllers.backup_schedule.commands import bootstrap_command, patch_command

_OWN_SOURCE = {"point": "latest"} | dict.fromkeys(("namespace", "name", "s3", "encryptionSecret", "source"))


class OwnBackupsExist(ChoiceNeeded):
    """spec.bootstrap.restore names other data than the cluster's own folder holds, and has not run there before."""

    def __init__(self, cluster: Cluster, own: Catalog, point: str) -> None:
        options = [
            Option(patch_command(cluster, {"restore": _OWN_SOURCE}), "For the newest state of those"),
            Option(_insisting(cluster, point), "For the source all the same"),
        ]
        super().__init__(f"spec.bootstrap.restore names a source, but {own.location.url} holds backups too", options)

    def explained(self, command: object) -> str:
        return super().explained(str)


def takes_own_newest(cluster: Cluster, own: Catalog, has_other_source: bool) -> bool:
    """Whether the cluster's own newest state takes the place of what spec.bootstrap.restore names."""
    source = cluster.spec.bootstrap_restore
    if own.is_empty or not source:
        return False
    if _has_run(own, cluster.spec.bootstrap_request):
        return True
    if has_other_source and "#" not in source.point:
        raise OwnBackupsExist(cluster, own, source.point)
    return False


def refuse_repeat(own: Catalog, request: str) -> None:
    """A rebuilt cluster has no record of the annotations that ran before it, but their timelines have."""
    point = PointOptions.parse(request).point
    if point.lower() != "latest" and _has_run(own, request):
        again = f"{request.partition('#')[0].strip()}#{now():%Y%m%d%H%M%S}"
        options = [Option("latest", "For the newest state"), Option(again, "To run it again")]
        raise ChoiceNeeded(f"the request {request[:200]!r} has run before, on a cluster that is gone", options)


def _has_run(own: Catalog, request: str) -> bool:
    return any(digest(request) in timeline.header.requests for timeline in own.timelines.values())


def _insisting(cluster: Cluster, point: str) -> str:
    """A comment makes the request one that was written in the knowledge of those backups."""
    if cluster.spec.bootstrap.restore and cluster.spec.bootstrap.restore.source:
        return "give the file as an s3:// point that ends in #again, in place of source"
    return bootstrap_command(cluster, f"{point}#again")
