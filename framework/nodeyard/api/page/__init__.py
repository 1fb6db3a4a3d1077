"""The web page: its files, and the data that they draw. None of it is public API."""
