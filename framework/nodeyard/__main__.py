"""Starting the command line. Imports are most of a short command's time."""

import gc
import sys


def main() -> None:
    # httpx would load a command line of its own, and Rich with it.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    gc.disable()
    from nodeyard.cli import main as command_line

    gc.freeze()
    gc.enable()
    command_line.main()


if __name__ == "__main__":
    main()
