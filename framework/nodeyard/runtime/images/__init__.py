"""Building images, and keeping their files, on the server's own machine."""
