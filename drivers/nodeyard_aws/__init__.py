"""Instances of Amazon EC2, as nodes."""
