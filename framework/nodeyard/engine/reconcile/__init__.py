"""Reconciliation: compares each provider's listing with the stored records."""
