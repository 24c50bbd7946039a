"""The manual's pages, and the examples in them."""

import re
import shlex

from tests.test_project import ROOT

PAGES = {path: path.read_text("utf-8") for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def commands(text):
    """The arguments of each example, in a page or in `--help`."""
    lines = re.findall(r"^(?:\$|   ) tfinspect (.*?)(?: > \S+)?$", text, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]
