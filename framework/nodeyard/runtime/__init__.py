"""Runs the pure engine with real threads, clocks, a store and drivers."""
