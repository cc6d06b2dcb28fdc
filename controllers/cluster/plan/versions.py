"""Which version members start with. A new one enters the record only when it is safe; the rollout does the rest."""

from typing import Literal

from common.lease import Priority
from common.versions import DEFAULT, Version, stops_between
from controllers.cluster.goal import Goal
from controllers.cluster.picture import Member, Picture
from controllers.cluster.plan.needs import birth_anew, never_started, outdated
from controllers.cluster.steps import Downgrade, Save, Step, Wait, save


def follow_format(goal: Goal, picture: Picture) -> Save | None:
    """etcd has moved to the format of an upgrade that was taken back. The way back is now a downgrade from there."""
    record = picture.record
    for state in (
        voter.state for voter in picture.voters if record.version and voter.state and not voter.state.downgrading
    ):
        if state.storage_series == state.version.series and state.version.minor > Version.parse(record.version).minor:
            why = f"The data has moved to the format of {state.version.series} before the upgrade was taken back."
            version = str(state.version)
            image = record.previous_image or f"{goal.repository}:{version}"
            changes = {"version": version, "running": version, "image": image, "own_image": False}
            return save(record, f"{why} Going on to {version}, to downgrade from there.", "VersionChange", **changes)
    return None


def accept(goal: Goal, picture: Picture) -> Save | None:
    record, wanted = picture.record, _wanted(goal, picture)
    image = goal.image or f"{goal.repository}:{wanted}"
    # A new default repository alone restarts nobody.
    if not goal.image and record.epoch and str(wanted) == record.version and not record.own_image:
        image = record.image
    changes = {"version": str(wanted), "image": image, "own_image": bool(goal.image), "backup_for": ""}
    if not record.epoch:
        return save(record, swap=record.swap if str(wanted) == record.version else birth_anew(picture), **changes)
    if str(wanted) == record.version:
        return save(record, **changes)
    if record.swap or _obstacle(goal, picture):
        return None
    return save(
        record, f"Changing from {record.version} to {wanted}.", "VersionChange", previous_image=record.image, **changes
    )


def prepare(goal: Goal, picture: Picture) -> Step | None:
    """What has to happen before `accept` takes the wanted version."""
    record, wanted = picture.record, _wanted(goal, picture)
    if goal.invalid:
        return None
    states = [voter.state for voter in picture.voters if voter.state]
    staying = [state for state in states if state.version.series == wanted.series]
    if any(state.downgrading and state.storage_series != wanted.series for state in staying):
        return Downgrade("Cancelling the downgrade, which the spec no longer asks for.", "", lease=Priority.ROUTINE)
    obstacle = _obstacle(goal, picture)
    if obstacle == "backup":
        if not record.backup_for.startswith(f"{wanted}@"):
            return save(record, backup_for=f"{wanted}@{record.serial}")
        return Wait(f"Waiting for a backup before the change to {wanted}; see BackupReady.", "AwaitingBackup")
    if obstacle == "format" and all(voter.fit and not outdated(picture, voter) for voter in picture.voters):
        if any(state.downgrading for state in states):
            return Wait(f"Waiting for every member to write its data in the format of {wanted.series}.")
        return Downgrade(f"Preparing the downgrade to {wanted}.", wanted.series, lease=Priority.ROUTINE)
    return None


def refusal(goal: Goal, picture: Picture) -> Wait | None:
    if _obstacle(goal, picture) != "jump":
        return None
    path = ", then ".join(_stops(goal, picture))
    why = f"spec.version: {picture.record.running} cannot go straight to {goal.version}. First run {path}."
    return Wait(why, "UnsafeVersion")


def _wanted(goal: Goal, picture: Picture) -> Version:
    return goal.version or Version.parse(picture.record.version or str(DEFAULT))


def _stops(goal: Goal, picture: Picture) -> list[str]:
    wanted, record = _wanted(goal, picture), picture.record
    seen = [member.state.version for member in picture.members if member.state]
    highest = max([Version.parse(record.running), *seen])
    return stops_between(Version.parse(record.running), wanted) or stops_between(max(highest, wanted), wanted)


def _holds_the_format_back(picture: Picture, voter: Member, older: Version) -> bool:
    if not voter.pod or voter.pod.terminating:
        return False
    if voter.state:
        return voter.state.version.minor <= older.minor
    return outdated(picture, voter) or bool(voter.pod.reason and not voter.pod.was_ready)


def _obstacle(goal: Goal, picture: Picture) -> Literal["", "jump", "quorum", "backup", "format", "unknown"]:
    record, wanted = picture.record, _wanted(goal, picture)
    if str(wanted) == record.version or not record.running:
        return ""
    running = Version.parse(record.running)
    if _stops(goal, picture):
        return "jump"
    # etcd raises its format as soon as the last older member is gone, and then no older etcd loads the data.
    taken_back = wanted.minor == running.minor < Version.parse(record.version).minor
    holding = any(_holds_the_format_back(picture, voter, wanted) for voter in picture.voters)
    if taken_back and not holding and not all(voter.fit for voter in picture.voters):
        return "unknown"
    if wanted.series == running.series and not picture.quorum:
        return ""  # the change may be what ends the outage
    if wanted.series == Version.parse(record.version).series and wanted.series != running.series:
        return ""  # the step to this minor has been taken, and only the patch was wrong
    if not picture.quorum:
        # An upgrade that was taken back may have reached the data unseen, and then only the newer etcd loads it.
        return "" if wanted > running and all(map(never_started, picture.voters)) else "quorum"
    backed_up = record.backup_for.startswith(f"{wanted}@") and picture.backup_taken_for == record.backup_for
    if goal.backs_up and wanted != running and not backed_up:
        return "backup"
    # etcd keeps the older format while any member is older, so half an upgrade can simply be taken back.
    states = [voter.state for voter in picture.voters]
    if wanted.minor < running.minor or all(state and state.version.minor > wanted.minor for state in states):
        # Without a downgrade to hold it back, etcd is about to raise a format that is still the older one.
        held = all(state and state.downgrading and state.storage_series == wanted.series for state in states)
        return "" if held else "format"
    starting = any(voter.pod and voter.pod.stage == "running" and not voter.state for voter in picture.voters)
    return "unknown" if starting and wanted.minor < Version.parse(record.version).minor else ""
