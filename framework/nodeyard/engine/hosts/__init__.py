"""The hosts of providers that have an inventory: their books, their health, and moves."""
