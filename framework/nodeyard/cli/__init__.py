"""The command line. A module is loaded only when its command runs, so commands start quickly."""
