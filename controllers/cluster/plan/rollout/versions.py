"""Which version members start with. A new one enters the record only when it is safe; the rollout does the rest."""

from typing import Literal

from common.etcd.versions import DEFAULT, NEWEST, Version, required_versions
from common.kube.lease import Priority
from controllers.cluster.plan.actions import Action, Downgrade, SaveRecord, Wait, save
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.member import Member
from controllers.cluster.plan.predicates import never_started, outdated, restarted_swap
from controllers.cluster.plan.rollout.window import holds_version
from controllers.cluster.plan.state import ObservedState


def follow_format(desired: DesiredState, observed: ObservedState) -> SaveRecord | None:
    """etcd has moved to the format of an upgrade that was reverted. The way back is now a downgrade from there."""
    record = observed.record
    states = [voter.state for voter in observed.voters if voter.state and not voter.state.downgrading]
    for state in states if record.version else ():
        if state.storage_series == state.version.series and state.version.minor > Version.parse(record.version).minor:
            why = f"etcd moved its data to the format of {state.version.series} before the upgrade was reverted."
            version = str(state.version)
            image = record.previous_image or f"{desired.repository}:{version}"
            changes = {"version": version, "running": version, "image": image, "own_image": False}
            why += f" Finishing the upgrade to {version} first, and downgrading from there."
            return save(record, why, "VersionChange", **changes)
    return None


def accept(desired: DesiredState, observed: ObservedState) -> SaveRecord | None:
    record = observed.record
    wanted = _wanted(desired, observed)
    image = desired.image or f"{desired.repository}:{wanted}"
    # A new default repository alone restarts nobody.
    if not desired.image and record.epoch and str(wanted) == record.version and not record.own_image:
        image = record.image
    changes = {"version": str(wanted), "image": image, "own_image": bool(desired.image), "backup_for": ""}
    if not record.epoch:
        return save(record, swap=record.swap if str(wanted) == record.version else restarted_swap(observed), **changes)
    if str(wanted) == record.version:
        return save(record, **changes)
    if record.swap or _waits_for_cutover(desired, observed) or _obstacle(desired, observed):
        return None
    why = f"Changing etcd from {record.version} to {wanted}."
    return save(record, why, "VersionChange", previous_image=record.image, **changes)


def prepare(desired: DesiredState, observed: ObservedState) -> Action | None:
    """What has to happen before `accept` takes the wanted version."""
    record = observed.record
    wanted = _wanted(desired, observed)
    if desired.invalid:
        return None
    states = [voter.state for voter in observed.voters if voter.state]
    staying = [state for state in states if state.version.series == wanted.series]
    if any(state.downgrading and state.storage_series != wanted.series for state in staying):
        return Downgrade("Cancelling the downgrade, which the spec no longer asks for.", "", lease=Priority.ROUTINE)
    obstacle = _obstacle(desired, observed)
    if obstacle == "window":
        return save(record, backup_for="")  # the backup from an earlier window would be old by the next
    if obstacle == "backup":
        if not record.backup_for.startswith(f"{wanted}@"):
            return save(record, backup_for=f"{wanted}@{record.serial}")
        return Wait(f"Waiting for a backup before the change to {wanted}; see BackupReady.", "AwaitingBackup")
    if obstacle == "format" and all(voter.in_service and not outdated(observed, voter) for voter in observed.voters):
        if any(state.downgrading for state in states):
            return Wait(f"Waiting for every member to write its data in the format of {wanted.series}.")
        return Downgrade(f"Preparing the downgrade to {wanted}.", wanted.series, lease=Priority.ROUTINE)
    return None


def reject_unsafe_jump(desired: DesiredState, observed: ObservedState) -> Wait | None:
    if _obstacle(desired, observed) != "jump":
        return None
    path = ", then ".join(_intermediate_versions(desired, observed))
    why = f"spec.version: {observed.record.running} cannot go straight to {desired.version}. First run {path}."
    return Wait(why, "UnsafeVersion")


def _wanted(desired: DesiredState, observed: ObservedState) -> Version:
    source = [member.state.version for member in observed.external_members if member.state]
    if source and not (observed.record.epoch or desired.version) and (newest := NEWEST.get(min(source).series)):
        return max(min(source), newest)
    return desired.version or Version.parse(observed.record.version or str(DEFAULT))


def _waits_for_cutover(desired: DesiredState, observed: ObservedState) -> bool:
    record = observed.record
    return bool(record.join) and _wanted(desired, observed).series != Version.parse(record.version).series


def _intermediate_versions(desired: DesiredState, observed: ObservedState) -> list[str]:
    wanted = _wanted(desired, observed)
    record = observed.record
    seen = [member.state.version for member in observed.members if member.state]
    highest = max([Version.parse(record.running), *seen])
    return required_versions(Version.parse(record.running), wanted) or required_versions(max(highest, wanted), wanted)


def _holds_the_format_back(observed: ObservedState, voter: Member, older: Version) -> bool:
    if not voter.pod or voter.pod.terminating:
        return False
    if voter.state:
        return voter.state.version.minor <= older.minor
    return outdated(observed, voter) or bool(voter.pod.reason and not voter.pod.was_ready)


def _obstacle(
    desired: DesiredState, observed: ObservedState
) -> Literal["", "jump", "quorum", "backup", "format", "unknown", "window"]:
    record = observed.record
    wanted = _wanted(desired, observed)
    if str(wanted) == record.version or not record.running or (record.join and not record.voters):
        return ""
    running = Version.parse(record.running)
    if _intermediate_versions(desired, observed):
        return "jump"
    if holds_version(desired, observed):
        return "window"
    # etcd raises its format as soon as the last older member is gone, and then no older etcd loads the data.
    reverted = wanted.minor == running.minor < Version.parse(record.version).minor
    holding = any(_holds_the_format_back(observed, voter, wanted) for voter in observed.voters)
    if reverted and not holding and not all(voter.in_service for voter in observed.voters):
        return "unknown"
    if wanted.series == running.series and not observed.quorum:
        return ""  # the change may be what ends the outage
    if wanted.series == Version.parse(record.version).series and wanted.series != running.series:
        return ""  # the step to this minor has been taken, and only the patch was wrong
    if not observed.quorum:
        # An upgrade that was reverted may have reached the data unseen, and then only the newer etcd loads it.
        return "" if wanted > running and all(map(never_started, observed.voters)) else "quorum"
    backed_up = record.backup_for.startswith(f"{wanted}@") and observed.backup_taken_for == record.backup_for
    if desired.backs_up and wanted != running and not backed_up:
        return "backup"
    # etcd keeps the older format while any member is older, so half an upgrade can simply be reverted.
    states = [voter.state for voter in observed.voters]
    if wanted.minor < running.minor or all(state and state.version.minor > wanted.minor for state in states):
        # Without a downgrade to hold it back, etcd is about to raise a format that is still the older one.
        held = all(state and state.downgrading and state.storage_series == wanted.series for state in states)
        return "" if held else "format"
    starting = any(voter.pod and voter.pod.stage == "running" and not voter.state for voter in observed.voters)
    return "unknown" if starting and wanted.minor < Version.parse(record.version).minor else ""
