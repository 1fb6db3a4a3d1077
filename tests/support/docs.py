"""The examples in the docs."""

import re

from tests.support.processes import ROOT


def blocks_of(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
