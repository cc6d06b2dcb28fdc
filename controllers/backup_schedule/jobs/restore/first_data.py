"""What a cluster without data starts from. Its manifest may have stood in Git through the cluster's earlier lives."""

from contextlib import suppress

from backup.catalog.location import Catalog
from backup.catalog.resolution import resolve
from backup.catalog.restore_point import RestorePoint
from backup.catalog.succession import Identity, request_mark
from backup.catalog.tips import tips
from backup.errors import BackupError, ChoiceNeeded, Option
from common.api.cluster import Cluster
from common.api.requests import PointOptions, without_comment
from common.digest import digest
from controllers.backup_schedule.commands import bootstrap_command, patch_command

_NO_OTHER_SOURCE = dict.fromkeys(("namespace", "name", "folder", "s3", "azure", "encryptionSecret", "source"))


class SourceNeeded(ChoiceNeeded):
    """Its options are whole commands, because they change more of spec.bootstrap.restore than the point."""

    def explained(self, command: object) -> str:
        return super().explained(str)


def own_newest(cluster: Cluster, own: Catalog, has_other_source: bool) -> RestorePoint | None:
    """The cluster's own newest state, if that takes the place of what spec.bootstrap.restore names."""
    source = cluster.spec.bootstrap_restore
    if own.is_empty or not source:
        return None
    if not _has_run(own, cluster.bootstrap_request):
        if has_other_source and "#" not in source.point:
            cause = f"spec.bootstrap.restore names a source, but {own.location.url} holds backups too"
            raise _own_or_source(cluster, own, cause)
        return None
    if _source_has_taken_over(own):
        cause = f"the source in spec.bootstrap.restore has itself been restored from {own.location.url} since"
        raise _own_or_source(cluster, own, cause)
    try:
        return resolve("latest", own, Identity(), own.location.clock.now())
    except ChoiceNeeded as choice:
        commands = [Option(_own_command(cluster, own, point), meaning) for point, meaning in choice.options]
        raise SourceNeeded(choice.cause, commands) from None


def has_run_before(own: Catalog, point: str) -> str:
    return (
        f"spec.bootstrap.restore has run before, so the cluster gets the newest state in {own.location.url} instead. "
        f"To run it again after a loss, set its point to {_anew(point, own)[:300]!r}."
    )


def refuse_repeat(own: Catalog, request: str) -> None:
    """A rebuilt cluster has no record of the annotations that ran before it, but their timelines have."""
    options = PointOptions.parse(request)
    if (options.point.lower() != "latest" or options.timeline) and _has_run(own, request):
        choices = [Option("latest", "For the newest state"), Option(_anew(request, own), "To run it again")]
        raise ChoiceNeeded(f"the request {request[:200]!r} has run before, on a cluster that is gone", choices)


def _has_run(own: Catalog, request: str) -> bool:
    """A request that failed began no timeline, so only the backups after it know of it."""
    hashed = digest(request)
    in_headers = any(hashed in timeline.header.requests for timeline in own.timelines.values())
    return in_headers or any(request_mark(hashed) in backup.answers for backup in own.backups)


def _source_has_taken_over(own: Catalog) -> bool:
    """As when two sites take turns. A source that is gone must not keep its clone from coming back."""
    if not own.location.source:
        return False
    since = max(timeline.header.writer.since for timeline in own.timelines.values())
    with suppress(BackupError):
        later = (tip.header for tip in tips(own.location.source.catalog()) if tip.header.writer.since > since)
        return any(stretch.timeline in own.timelines for header in later for stretch in header.history)
    return False


def _own_or_source(cluster: Cluster, own: Catalog, cause: str) -> SourceNeeded:
    source = cluster.spec.bootstrap_restore
    assert source
    insisting = bootstrap_command(cluster, _anew(source.point, own))
    if cluster.spec.bootstrap.restore and cluster.spec.bootstrap.restore.source:
        insisting = "give the file as an s3:// point that ends in #again, in place of source"
    commands = [
        Option(_own_command(cluster, own, "latest"), "For the newest state of the cluster's own backups"),
        Option(insisting, "For the source"),
    ]
    return SourceNeeded(cause, commands)


def _own_command(cluster: Cluster, own: Catalog, point: str) -> str:
    return patch_command(cluster, {"restore": {"point": _anew(point, own)} | _NO_OTHER_SOURCE})


def _anew(request: str, own: Catalog) -> str:
    """No request with this comment has run here, since it would have begun a later timeline."""
    return f"{without_comment(request)}#after-{next(reversed(list(own.timelines)), 'all')}"
