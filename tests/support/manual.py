"""The parts of the manual that tests carry out as they are written."""

import re
from textwrap import dedent

from sandbox.cache import CHECKOUT


def part(page, first, until):
    """The text of a page from the heading `first` to the heading `until`."""
    text = (CHECKOUT / "docs" / page).read_text()
    return text[text.index(f"\n## {first}\n") : text.index(f"\n## {until}\n")]


def steps_for_a_kube_apiserver():
    """The blocks that make the Secrets and the cluster, then the flags, and then the commands that follow."""
    text = part("production.md", "2. Create the cluster", "5. Set up monitoring")
    return [dedent(block) for block in re.findall(r"```(?:sh|text)\n(.*?) *```", text, re.DOTALL)]
