"""`kubectl etcd get`: a value, now or then."""

import shlex
import sys

from cli.plugin import present, values
from cli.plugin.arguments import Style
from cli.plugin.comparison import dump_version
from cli.plugin.past import reading
from cli.plugin.preview import offering, stored_point
from cli.plugin.session import Failure, Session
from cli.plugin.span import point_or_age
from cli.plugin.text import say
from cli.plugin.tunnel import connected, otherwise
from common.keys import escape, unescape


async def show(session: Session, text: str, at: str, raw: bool, style: Style) -> None:
    """Without `at`, it asks a member."""
    key = unescape(text)
    if at:
        with offering(lambda other: f"kubectl etcd get {session.named_with_bucket} {shlex.quote(text)} --at {other}"):
            point = await stored_point(session, point_or_age(at), keys_only=True)
        with reading() as past:
            kv = past.value(point, key)
        pin = point.pin
    else:
        with otherwise("With --at latest, only the backups are read"):
            async with connected(session) as client:
                kv = await present.value(client, key)
        pin = "now"
    if not kv:
        search = f"kubectl etcd history {session.named_with_bucket} {shlex.quote(text)}"
        raise Failure(f"there is no key {escape(key)} {f'at {pin}' if at else pin}; to see when there was: {search}")
    if raw:
        if values.is_secret(key, kv.value) and not style.secrets:
            raise Failure("--raw masks nothing, so for a Secret it needs --show-secrets")
        sys.stdout.buffer.write(kv.value)
        return
    value = values.shown(key, kv.value, style)
    session.print({"key": escape(key), "point": pin} | dump_version(kv, value), value.text)
    if at:
        say(f"This is the value at {pin}, which was written at revision {kv.mod_revision}.")
