"""Deciding which lease gets which capacity."""
