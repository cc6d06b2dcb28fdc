"""Which timeline is a cluster's own, and what the header of its next one says."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from backup.catalog.location import Catalog
from backup.catalog.timelines import Timeline
from backup.catalog.tips import ends, last_write, tips
from backup.format.layout import FIRST_FORMAT
from backup.format.timeline import Cause, Header, Parent, Stretch, Writer
from common.api.cluster import Cluster
from common.api.record import Beginning
from common.digest import digest
from common.gate import epoch_number

_REQUESTS = 1000


@dataclass(frozen=True)
class Identity:
    """A cluster, as far as the bucket needs to know it. One without an epoch, or a standby, has no timeline."""

    uid: str = ""
    lineage: str = ""
    epoch: str = ""
    timeline: str = ""
    """The one that its status names."""
    began: Beginning | None = None
    takes_over: bool = False
    """Its first data was chosen in the knowledge of what this folder held."""
    requests: tuple[str, ...] = ()
    assumed_requests: tuple[str, ...] = ()
    """An earlier release did not note its bootstrap, so what the spec asks for at the upgrade counts as having run."""

    @classmethod
    def of(cls, cluster: Cluster) -> Self:
        return cls() if cluster.status.record.standby else cls.of_volumes(cluster)

    @classmethod
    def of_volumes(cls, cluster: Cluster) -> Self:
        """For a standby: what it was when it last served."""
        record = cluster.status.record
        if not record.epoch:
            return cls()
        takes_over = bool(record.began and cluster.spec.backup and record.began.own_folder == cluster.backup_place)
        requests = (*record.handled.get("restore", []), *record.handled.get("bootstrap", []))
        assumed = () if "bootstrap" in record.handled else (digest(cluster.bootstrap_request),)
        timeline = cluster.status.backup.timeline
        return cls(cluster.uid, record.lineage, record.epoch, timeline, record.began, takes_over, requests, assumed)

    def wrote(self, timeline: Timeline) -> bool:
        writer = timeline.header.writer
        same = writer.lineage == self.lineage and (writer.uid == self.uid or timeline.header.format == FIRST_FORMAT)
        return same and bool(self.epoch)


@dataclass(frozen=True)
class Proof:
    """How a member's data stands to a timeline."""

    present: int
    continues: bool = False
    shared: int = 0
    """The last revision that both are known to have."""
    contradiction: str = ""
    """What shows that the data does not continue it. Without this, that may merely be unproven."""
    lagging: bool = False
    """The member is behind the bucket, and has no quorum that could tell whether it will catch up."""


def request_mark(hashed: str) -> str:
    """What a backup says of the last restore request before it."""
    return f"restore-{hashed}"


def last_written(catalog: Catalog, identity: Identity) -> Timeline | None:
    """The cluster's newest timeline. Status decides, because a copy of a whole Kubernetes has the same UID."""
    own = {id: timeline for id, timeline in catalog.timelines.items() if identity.wrote(timeline)}
    return own.get(identity.timeline) or next(reversed(own.values()), None)


def current(catalog: Catalog, identity: Identity) -> Timeline | None:
    """The cluster's timeline for the data that it has now."""
    last = last_written(catalog, identity)
    return last if last and last.header.writer.epoch == identity.epoch else None


def candidates(catalog: Catalog, identity: Identity) -> list[Timeline]:
    """The timelines that the cluster's data may continue, the likeliest first."""
    if own := current(catalog, identity):
        return [own]
    same_data = [t for t in catalog.timelines.values() if t.header.writer.epoch == identity.epoch]
    return list(reversed([tip for tip in tips(catalog) if tip in same_data] or same_data[-1:])) if same_data else []


def rivals(catalog: Catalog, own: Timeline) -> list[Timeline]:
    return [tip for tip in tips(catalog) if tip.id != own.id]


def claim_time(catalog: Catalog, own: Timeline, now: datetime) -> datetime | None:
    """If someone has come after this timeline's last write, its writer must show that it is still there."""
    challenges = [rival.header.began for rival in rivals(catalog, own)] + [ends(catalog).get(own.id)]
    latest = max(filter(None, challenges), default=None)
    if not latest or last_write(catalog, own) > latest:
        return None
    return max(now, latest + timedelta(microseconds=1))


def continuation(catalog: Catalog, identity: Identity, base: Timeline, proof: Proof, now: datetime, id: str) -> Header:
    """For data that `base` has been written from before. `proof` says how much they share."""
    last = last_written(catalog, identity)
    began = _after(catalog, last, now)
    reached = proof.present if proof.continues else None
    if last:
        history = [Stretch(timeline=last.id, until=began, reached=reached if last == base else None)]
        history += last.header.history
    elif proof.shared:
        history = [Stretch(timeline=base.id, until=began, served=proof.continues, reached=reached)]
        history += base.header.history
    else:
        history = []
    history = [_bounded(catalog, identity, stretch, proof.shared) for stretch in history]
    replaced = [timeline for timeline in (last, base if proof.continues else None) if timeline]
    return _header(id, catalog, identity, began, history, replaced).model_copy(
        update={
            "cause": _cause(base, last, proof),
            "detail": proof.contradiction,
            "parent": Parent(timeline=base.id, revision=proof.shared),
        }
    )


def beginning(catalog: Catalog, identity: Identity, now: datetime, id: str) -> Header:
    """For data that no timeline here has been written from."""
    origin, last = identity.began, last_written(catalog, identity)
    began = _after(catalog, last, origin.time if origin else now)
    parent = None
    if origin and origin.timeline:
        parent = Parent(folder=origin.folder, timeline=origin.timeline, revision=origin.revision)
    source = catalog.timelines.get(parent.timeline) if parent and not parent.folder else None
    if origin and origin.cause and parent:
        return _from_another_site(catalog, identity, origin, parent, began, id)
    # An EtcdCluster that was made again during a restore has a predecessor under another UID.
    relatives = [tip for tip in tips(catalog) if tip.header.writer.lineage == identity.lineage]
    before = last or (relatives[0] if len(relatives) == 1 else None)
    if source and identity.takes_over and not before:
        before = _tip_after(catalog, source)
    history = []
    if before:
        history = [Stretch(timeline=before.id, until=began), *before.header.history]
    elif parent:
        history = [
            Stretch(**parent.model_dump(), until=began, served=False),
            *(source.header.history if source else ()),
        ]
    replaced = tips(catalog) if identity.takes_over and not last else [before] if before else []
    cause: Cause = "bootstrap"
    if last and epoch_number(last.header.writer.epoch) >= epoch_number(identity.epoch):
        cause = "fork"
    elif epoch_number(identity.epoch) > 1:
        cause = "restore"
    elif origin and origin.source == "backup":
        cause = "rebuild" if source else "clone"
    changes = {"cause": cause, "detail": origin.request if origin else "", "parent": parent}
    return _header(id, catalog, identity, began, history, replaced).model_copy(update=changes)


def _from_another_site(
    catalog: Catalog, identity: Identity, origin: Beginning, parent: Parent, began: datetime, id: str
) -> Header:
    """Its history is the other site's, whatever this cluster wrote when it last served."""
    source = None if parent.folder else catalog.timelines.get(parent.timeline)
    replaced = [tip for tip in tips(catalog) if tip == source or tip.header.began < origin.time]
    for tip in replaced:  # the other site's clock may be ahead
        began = _after(catalog, tip, began)
    history = [Stretch(**parent.model_dump(), until=began, served=False), *(source.header.history if source else ())]
    changes = {"cause": origin.cause, "detail": origin.request, "parent": parent}
    return _header(id, catalog, identity, began, history, replaced).model_copy(update=changes)


def _tip_after(catalog: Catalog, source: Timeline) -> Timeline | None:
    """Where the cluster that wrote this timeline had got to in the end, if that is beyond doubt."""
    if source in (live := tips(catalog)):
        return source
    later = [tip for tip in live if any(stretch.timeline == source.id for stretch in tip.header.history)]
    return later[0] if len(later) == 1 else None


def _cause(base: Timeline, last: Timeline | None, proof: Proof) -> Cause:
    if not last:
        return "writer"
    if proof.contradiction or last != base:
        return "fork"
    if base.header.format == FIRST_FORMAT:
        return "upgrade"
    return "resume" if base.seal else "restart"


def _after(catalog: Catalog, last: Timeline | None, time: datetime) -> datetime:
    """A clock that went back must not put a writer's timelines out of order."""
    return max(time, last_write(catalog, last) + timedelta(microseconds=1)) if last else time


def _bounded(catalog: Catalog, identity: Identity, stretch: Stretch, shared: int) -> Stretch:
    """Each restore raises the revisions, so only timelines of the same data can give one two meanings."""
    timeline = None if stretch.folder else catalog.timelines.get(stretch.timeline)
    if not timeline or timeline.header.writer.epoch != identity.epoch:
        return stretch
    return stretch.model_copy(
        update={"revision": shared if stretch.revision is None else min(shared, stretch.revision)}
    )


def _header(
    id: str, catalog: Catalog, identity: Identity, began: datetime, history: list[Stretch], replaced: list[Timeline]
) -> Header:
    last = last_written(catalog, identity)
    since = last.header.writer.since if last and last.stored else began
    inherited = [request for timeline in replaced for request in timeline.header.requests] or identity.assumed_requests
    return Header(
        id=id,
        began=began,
        cause="",
        writer=Writer(uid=identity.uid, lineage=identity.lineage, epoch=identity.epoch, since=since),
        history=tuple(stretch for stretch in history if stretch.folder or stretch.timeline in catalog.timelines),
        replaces=ends(catalog) | {timeline.id: began for timeline in replaced},
        requests=tuple(dict.fromkeys((*inherited, *identity.requests)))[-_REQUESTS:],
    )
