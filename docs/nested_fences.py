"""An MkDocs hook. Git hosts render a fenced code block inside a list item, but Python-Markdown does not."""

import re
from textwrap import indent

_NESTED = re.compile(r"^( +)```\w*\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def on_page_markdown(markdown: str, **_: object) -> str:
    """Turns each such block into an indented one."""
    return _NESTED.sub(lambda block: indent(block[2], "    "), markdown)
