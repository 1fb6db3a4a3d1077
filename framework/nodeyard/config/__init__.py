"""Reads the config file into typed settings and loaded drivers, and reads stack files."""
