"""Durable storage for the records, in SQLite or etcd."""
