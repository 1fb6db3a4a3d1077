"""Forges: the CI services, such as GitHub Actions, for which runner pools start runners."""
