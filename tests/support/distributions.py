"""Installing a one-file driver, as pip would leave it."""

import importlib


def install(site, name, source, *, distribution=None, metadata="", extras=""):
    """Put a distribution into `site` whose entry point `name` is the `Driver` in `source`."""
    module = (distribution or f"nodeyard-{name}").replace("-", "_")
    (site / f"{module}.py").write_text(source)
    info = site / f"{module}-1.2.dist-info"
    info.mkdir()
    heading = f"Metadata-Version: 2.1\nName: {module.replace('_', '-')}\nVersion: 1.2\n"
    (info / "METADATA").write_text(heading + metadata)
    (info / "entry_points.txt").write_text(
        f"[nodeyard.drivers]\n{name} = {module}:Driver{extras}\n"
    )
    importlib.invalidate_caches()
