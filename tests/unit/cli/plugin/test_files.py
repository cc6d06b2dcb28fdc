"""What the plugin keeps on disk, and for how long."""

import errno
import signal
import sys
import tempfile
from contextlib import suppress
from unittest.mock import Mock

import pytest

from cli import plugin
from cli.plugin.files import FileError, new_file
from cli.plugin.listing import Listing
from cli.plugin.past import reading


def installed_handlers(monkeypatch, ignored=None):
    handlers = {}
    with monkeypatch.context() as patch, suppress(SystemExit):
        patch.setattr(signal, "signal", handlers.__setitem__)
        patch.setattr(signal, "getsignal", lambda number: signal.SIG_IGN if number == ignored else signal.SIG_DFL)
        patch.setattr(plugin.logging.getLogger("asyncio"), "disabled", False)
        patch.setattr(sys, "argv", ["kubectl-etcd", "--version"])
        plugin.main()
    return handlers


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_a_signal_deletes_what_was_decrypted_at_once_since_the_next_may_end_the_clean_up(number, tmp_path, monkeypatch):
    handlers = installed_handlers(monkeypatch)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(SystemExit) as exit, reading() as past, new_file(tmp_path / "export") as draft:
        for file in (past.directory / "snapshot", draft):
            file.write_text("s3cret")
        try:
            handlers[number](number, None)
        finally:
            left = list(tmp_path.iterdir())
    assert (exit.value.code, left) == (128 + number, [])


def test_a_result_that_has_no_room_to_wait_is_no_traceback():
    full = Mock(write=Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    with pytest.raises(FileError, match="No space left on device; TMPDIR"):
        Listing(None, full).add("a change")


def test_a_signal_that_the_caller_ignores_stays_ignored_as_under_nohup(monkeypatch):
    assert set(installed_handlers(monkeypatch, ignored=signal.SIGHUP)) == {
        signal.SIGINT,
        signal.SIGTERM,
        signal.SIGQUIT,
    }
