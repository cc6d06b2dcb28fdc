"""The backup controller: backups with their change log, the proof before a restore, and drills."""

from backup.snapshot import DEADLINE
from controllers.backup_schedule import backups, drill, restore
from controllers.runtime.context import Controller, Loop

_WITH_A_SNAPSHOT = DEADLINE + 600

CONTROLLER = Controller(
    "backup",
    (
        Loop(backups.OWNER, backups.reconcile, _WITH_A_SNAPSHOT, backups.cleanup),
        Loop(restore.OWNER, restore.reconcile, _WITH_A_SNAPSHOT),
        Loop(drill.OWNER, drill.reconcile, cleanup=drill.cleanup),
    ),
    children=("Job",),
)
