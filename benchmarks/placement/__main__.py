"""Measure the solver beside its peers. docs/internals/solver.md has the figures and the method."""

import argparse
from pathlib import Path

from benchmarks.placement import deciding, packing, tight

parser = argparse.ArgumentParser(prog="python -m benchmarks.placement", description=__doc__)
parser.add_argument("folders", nargs="*", type=Path, help="folders of packing instances")
folders = parser.parse_args().folders

deciding.run()
tight.run()
for folder in folders:
    packing.run(folder)
if not folders:
    print(
        "\nPacking was not measured: name a folder of instances, as in `make bench INSTANCES=DIR`."
    )
