"""The simulator: the real engine against the fake cloud, from a seed. See README.md."""
