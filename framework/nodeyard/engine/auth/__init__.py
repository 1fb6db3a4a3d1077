"""Authentication and authorization: tokens, and what each caller may see and do."""
