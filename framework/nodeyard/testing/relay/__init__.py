"""Watches a driver's HTTP requests, and breaks chosen ones. It knows no particular cloud."""
