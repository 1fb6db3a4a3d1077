"""Runner pools: how many CI runners each needs, and the life cycle of each runner."""
