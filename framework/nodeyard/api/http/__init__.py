"""Listening for connections, TLS, and the limits on slow clients."""
