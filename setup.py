"""Maps the two source roots. All other metadata is in setup.cfg."""

from setuptools import find_packages, setup

ROOTS = {root: find_packages(root) for root in ("framework", "drivers")}

setup(
    packages=[package for packages in ROOTS.values() for package in packages],
    package_dir={
        package: f"{root}/{package}"
        for root, packages in ROOTS.items()
        for package in packages
        if "." not in package
    },
)
