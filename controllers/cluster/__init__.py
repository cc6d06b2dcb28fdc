"""The cluster controller: members, their data, and the objects around them."""

from common.report import Owner
from controllers.cluster import turns
from controllers.cluster.inventory import WATCHED
from controllers.cluster.login import follow_password
from controllers.cluster.reconcile import reconcile
from controllers.cluster.status import OWNER
from controllers.runtime.context import Controller, Loop

_LOOPS = (Loop(OWNER, reconcile, cleanup=turns.give_back, founds=True), Loop(Owner("login"), follow_password))
CONTROLLER = Controller("cluster", _LOOPS, WATCHED)
