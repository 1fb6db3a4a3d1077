"""Servers of an OpenStack project, as nodes."""
