"""All that the engine must not have: threads, clocks, the store and the drivers."""
