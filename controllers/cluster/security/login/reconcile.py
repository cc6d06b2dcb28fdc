"""One pass: observe, plan, act."""

from common.kube.lease import Priority
from common.kube.report import Owner
from controllers.cluster.security.login.act import act
from controllers.cluster.security.login.observe import LastLogin, has_login, observe
from controllers.cluster.security.login.plan import Action, after_making_root, plan
from controllers.runtime.context import UNTIL_CHANGED, Context, Loop


async def reconcile(ctx: Context) -> float | None:
    if not has_login(ctx.cluster):
        return UNTIL_CHANGED
    seen = await observe(ctx)
    action = plan(seen.state)
    if action == Action.MAKE_ROOT_AGAIN:
        async with ctx.maintenance("Setting up root's login", Priority.URGENT):
            await _plan_again_and_act(ctx)
    elif action and seen.client:
        await act(ctx, seen.client, action)
    # No watch reports a change to a Secret, so one with a password is polled.
    by_certificate = ctx.state(LastLogin).password == "" and not ctx.cluster.spec.security.root_password_secret
    return UNTIL_CHANGED if by_certificate else None


async def _plan_again_and_act(ctx: Context) -> None:
    seen = await observe(ctx)
    action = plan(seen.state)
    if not (action and seen.client):
        return
    await act(ctx, seen.client, action)
    if action == Action.MAKE_ROOT_AGAIN:
        await ctx.refresh()
        await act(ctx, seen.client, after_making_root(ctx.cluster.spec.security.enable_auth))


LOOP = Loop(Owner("login"), reconcile)
