"""Defragments on a schedule and on request, and rescues a cluster that runs out of space."""

from controllers.defrag_schedule.reconcile import reconcile
from controllers.defrag_schedule.status import OWNER
from controllers.runtime.context import Controller, Loop
from defrag.calls import LONGEST_CALL

CONTROLLER = Controller("defrag", (Loop(OWNER, reconcile, deadline=2 * LONGEST_CALL + 240),))
