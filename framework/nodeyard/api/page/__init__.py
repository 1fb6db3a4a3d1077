"""The web page's files, and the routes that only the page uses. They are not public API."""
