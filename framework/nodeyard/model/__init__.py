"""The stored records, their ids and encoding, and the legal state changes of a node."""
