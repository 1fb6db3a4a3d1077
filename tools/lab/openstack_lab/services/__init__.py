"""One module for each server: its config, its first set-up and its start."""
