"""Starting the command line. Imports are most of a short command's time."""

import gc


def main() -> None:
    # By default the collector runs after every 700 new objects, and imports make little garbage.
    gc.set_threshold(50_000)
    from nodeyard.cli import main as command_line

    try:
        command_line.main()
    finally:
        gc.freeze()  # or the interpreter would search all that was imported for garbage as it exits


if __name__ == "__main__":
    main()
