"""Nodepool, through a program that runs one scenario and prints one line of JSON."""

import json
import subprocess
from pathlib import Path

from benchmarks.speed.scenarios import REQUESTS, Figures

# As shipped it is so slow that fewer requests must do.
SIZES = {
    "shipped": {"warm": 30, "cold": 20, "burst": REQUESTS, "churn": 300},
    "patched": {"warm": 100, "cold": 50, "burst": REQUESTS, "churn": REQUESTS},
}


def run(program: Path, variant: str, scenario: str) -> Figures:
    command = [str(program), scenario, str(SIZES[variant][scenario])]
    command += ["--poll", "0.01"] if variant == "patched" else []
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    answer = json.loads(output.splitlines()[-1])
    if answer["fulfilled"] != answer["n"]:
        raise RuntimeError(f"Nodepool served {answer['fulfilled']} of {answer['n']}")
    parts = ("launcher", "zookeeper")
    return answer | {
        "cpu_s": sum(answer[f"{part}_cpu_s"] for part in parts),
        "peak_mb": sum(answer[f"{part}_peak_rss_mb"] for part in parts) * 2**20 / 1e6,
    }
