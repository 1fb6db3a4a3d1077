"""The data that the web page draws. None of it is public API."""
