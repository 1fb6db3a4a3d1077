"""Clean Python environments, for the lab tests."""

import subprocess
import sys


def call(*argv, **how):
    """Run a program that must succeed, and return its output."""
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, check=False, **how)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def environment_with(directory, *requirements):
    """Make a virtual environment, install into it, and return its `bin`."""
    call(sys.executable, "-m", "venv", directory)
    call(directory / "bin/pip", "install", "--quiet", "--no-compile", *requirements)
    return directory / "bin"
