"""The examples in the docs."""

import re

from tests.support.processes import ROOT


def blocks_of(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def kind_of(text):
    """Say whether some YAML is a stack, a hosts file or a config."""
    keys = re.findall(r"^([\w-]+):", text, re.MULTILINE)
    return "stack" if "nodes" in keys else "hosts" if "hosts" in keys else "config"


def documented(kind):
    pages = sorted(ROOT.glob("docs/**/*.md"))
    return [block for page in pages for block in blocks_of(page, "yaml") if kind_of(block) == kind]


def example_files(kind):
    return [path for path in sorted(ROOT.glob("etc/*.yaml")) if kind_of(path.read_text()) == kind]
