"""Turns a resolved point into the plan that a Job and the gates follow."""

from backup.catalog.location import Location
from backup.catalog.restore_point import RestorePoint
from backup.errors import BackupRefused, ChoiceNeeded, Option
from backup.restore.login import Login
from backup.restore.plan import Download, RestorePlan, Route, Users, host_of
from common.api.requests import ACCEPT_LOSS, TIMELINE_OPTION
from common.units import timestamp


def plan_for(
    source: RestorePoint | str,
    location: Location,
    id: str,
    minor: str,
    login: Login | None = None,
    accepts_loss: bool = False,
) -> RestorePlan:
    """`source` may also be the key of a snapshot that has no manifest."""
    if isinstance(source, str):
        plan = RestorePlan(id=id, minor=minor, snapshot=Download(key=source), backup=location.store.url(source))
    else:
        if not accepts_loss:
            refuse_loss(source)
        location = source.location or location
        for locked in (backup for backup in (source.backup, source.users) if backup and not location.opens(backup)):
            why = f"backup {locked.name} needs the age key {locked.recipient}"
            raise BackupRefused(f"{why}; add that key's identity to the encryptionSecret")
        users = None
        if later := source.users:
            users = Users(snapshot=Download(key=location.key(later)), size=later.size, sha256=later.sha256)
        plan = RestorePlan(
            id=id,
            minor=minor,
            snapshot=Download(key=location.key(source.backup)),
            size=source.backup.size,
            sha256=source.backup.sha256,
            segments=tuple(Download(key=segment.key) for segment in source.segments),
            log_size=sum(segment.size for segment in source.segments),
            revision=source.revision,
            users=users,
            leases=Download(key=source.leases.key) if source.leases else None,
            backup=source.backup.name,
            timeline=source.backup.timeline,
            folder=location.folder,
            accepts_loss=accepts_loss,
            time=timestamp(source.time),
            caveat=source.loss or source.caveat,
        )
    return signed(plan.model_copy(update={"login": login or Login()}), location)


def refuse_loss(state: RestorePoint) -> None:
    if state.loss:
        point = f"{state.spelling} {TIMELINE_OPTION}={state.backup.timeline} {ACCEPT_LOSS}"
        raise ChoiceNeeded(state.loss.rstrip("."), [Option(point, "To restore the keys with those users")])


def signed(plan: RestorePlan, location: Location) -> RestorePlan:
    """The same plan with fresh URLs and today's keys. Only an import's snapshot may lie outside the location."""
    location = location.at(plan.folder)
    own = [item for item in (*plan.segments, plan.users and plan.users.snapshot, plan.leases) if item]
    is_import = not plan.sha256
    for item in own if is_import else [*own, plan.snapshot]:
        if not item.key.startswith(location.root) or ".." in item.key.split("/"):
            root = location.store.url(location.root)
            raise BackupRefused(f"the plan names {item.key[:200]!r}, which is not under {root}")
    links = location.links(item.key for item in (plan.snapshot, *own))
    main = links[plan.snapshot.key]
    others = (link for link in links.values() if (link.ca, link.proxy) != (main.ca, main.proxy))

    def sign(item: Download) -> Download:
        return Download(key=item.key, url=links[item.key].url)

    downloads = {
        "snapshot": sign(plan.snapshot),
        "segments": tuple(map(sign, plan.segments)),
        "users": plan.users and plan.users.model_copy(update={"snapshot": sign(plan.users.snapshot)}),
        "leases": plan.leases and sign(plan.leases),
    }
    access = {
        "ca": main.ca,
        "proxy": main.proxy,
        "routes": {host_of(link.url): Route(ca=link.ca, proxy=link.proxy) for link in others},
        "identities": location.keys.identities,
        "signed": location.clock.now().timestamp(),
    }
    return plan.model_copy(update=access | downloads)
