"""`python -m nodeyard`."""

from nodeyard.cli.main import main

if __name__ == "__main__":
    main()
