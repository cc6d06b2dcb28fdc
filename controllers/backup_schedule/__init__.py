"""The backup controller: backups with their change log, the preparation of a restore, and drills."""

from controllers.backup_schedule.drill.reconcile import LOOP as DRILL
from controllers.backup_schedule.restore.reconcile import LOOP as RESTORE
from controllers.backup_schedule.snapshots.reconcile import LOOP as SNAPSHOTS
from controllers.runtime.context import Controller

CONTROLLER = Controller("backup", (SNAPSHOTS, RESTORE, DRILL), children=("Job",))
