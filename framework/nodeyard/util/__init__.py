"""Text, units, limits and files. Nothing here imports the rest of Nodeyard."""
