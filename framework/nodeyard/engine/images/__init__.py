"""Images: building versions, uploading them to providers, and testing them before use."""
