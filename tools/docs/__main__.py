"""Rewrites the generated parts of the reference pages."""

import logging
import sys

from tools.docs.markdown import Mismatch
from tools.docs.pages import FOLDER, PAGES


def main() -> None:
    # The server that supplies the metrics logs failures that are caused on purpose.
    logging.disable(logging.WARNING)
    for name, update in PAGES.items():
        page = FOLDER / name
        try:
            page.write_text(update(page.read_text("utf-8")), "utf-8")
        except Mismatch as error:
            sys.exit(f"{page}: {error}")


main()
