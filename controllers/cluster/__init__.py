"""The cluster controller: members, their data, and the objects around them."""

from common.api.status import RECONCILING, STALLED
from controllers.cluster import backup_watch, ignored_requests, rollout_slots
from controllers.cluster.observe.inventory import WATCHED
from controllers.cluster.reconcile import reconcile
from controllers.cluster.security.certificates.reconcile import LOOP as CERTIFICATES
from controllers.cluster.security.users.reconcile import LOOP as USERS
from controllers.cluster.status import OWNER
from controllers.runtime.context import Context, Controller, Loop


async def _pass(ctx: Context) -> float | None:
    """The watch needs no loop of its own, which would read every cluster a second time."""
    await backup_watch.report_silence(ctx)
    await ignored_requests.warn(ctx)
    return await reconcile(ctx)


_LIVE = ("Ready", "AllMembersReady", "Synchronized", RECONCILING, STALLED)
_MEMBERS = Loop(OWNER, _pass, cleanup=rollout_slots.release, starts_dormant=False, live_conditions=_LIVE)
CONTROLLER = Controller("cluster", (_MEMBERS, CERTIFICATES, USERS), WATCHED)
