"""The table of flags, against the programs."""

import re
import subprocess

import pytest

from common.etcd import known_flags
from common.etcd.versions import NEWEST
from controllers.cluster.resources.flags import OWNED
from sandbox import tools

SAMPLES = {known_flags.SWITCH: "true", known_flags.NUMBER: "10", known_flags.DURATION: "1h30m"}
ONLY_IN_THE_HELP = {"version", "help"}


def etcd(series, *flags):
    """With --version it reads its flags, and starts nothing."""
    done = subprocess.run([tools.etcd(str(NEWEST[series])) / "etcd", *flags], capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.mark.long
@pytest.mark.parametrize("series", NEWEST)
def test_etcd_has_each_flag_of_the_table_and_its_help_names_no_other(series):
    known = known_flags.known_flags(series)
    assert "etcd Version" in etcd(
        series, *(f"--{n}={SAMPLES[k]}" for n, k in known.items() if k in SAMPLES), "--version"
    )
    for name in (name for name, kind in known.items() if kind not in SAMPLES):
        assert "flag needs an argument" in etcd(series, f"--{name}")
    helped = set(re.findall(r"(?m)^ +--([-a-z0-9]+)", etcd(series, "--help"))) - ONLY_IN_THE_HELP
    assert len(helped) > 50
    for name in (name for name in helped - known.keys() if not OWNED.fullmatch(name)):
        assert "not defined" in etcd(series, f"--{name}", "--version")
