"""Every decision, as a deterministic state machine. docs/architecture.md maps the files."""
