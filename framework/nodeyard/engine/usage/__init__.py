"""The usage history: who had which nodes, for how long, and at what cost."""
