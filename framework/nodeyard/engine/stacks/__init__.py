"""Stacks: placing a set of named nodes by its rules, and replacing members that are lost."""
