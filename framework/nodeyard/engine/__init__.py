"""A deterministic state machine that makes all decisions. See docs/internals/architecture.md."""
