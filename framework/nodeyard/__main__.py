"""Starting the command line. Imports are most of a short command's time."""

import gc


def main() -> None:
    # By default the collector runs after every 700 new objects, and imports make little garbage.
    gc.set_threshold(50_000)
    from nodeyard.cli import main as command_line

    command_line.main()


if __name__ == "__main__":
    main()
