"""Stacks: planning their members, and keeping them whole."""
