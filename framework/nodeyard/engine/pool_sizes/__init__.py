"""How many warm nodes each label should have: by `min-ready`, a schedule or `auto-ready`."""
