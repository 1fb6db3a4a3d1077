"""The use cases behind the routes and the web page, with one module for each subject."""
