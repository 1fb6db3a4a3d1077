"""The command line. Slow imports are made inside the commands that need them."""
