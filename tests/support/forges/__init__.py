"""Forges for the tests of runner pools, and stand-ins for their runner programs."""
