"""A lease's life cycle, and the launch of its nodes."""
