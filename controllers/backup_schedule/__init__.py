"""The backup controller: backups with their change log, restores, seals, handovers, key restores and drills."""

from controllers.backup_schedule.copies.reconcile import LOOP as COPIES
from controllers.backup_schedule.jobs.drill.reconcile import LOOP as DRILL
from controllers.backup_schedule.jobs.keys.reconcile import LOOP as KEY_RESTORE
from controllers.backup_schedule.jobs.restore.reconcile import LOOP as RESTORE
from controllers.backup_schedule.sealing.reconcile import LOOP as SEAL
from controllers.backup_schedule.site.reconcile import LOOP as SITE
from controllers.backup_schedule.snapshots.reconcile import LOOP as SNAPSHOTS
from controllers.runtime.context import Controller

CONTROLLER = Controller("backup", (SNAPSHOTS, COPIES, RESTORE, SEAL, SITE, KEY_RESTORE, DRILL), children=("Job",))
