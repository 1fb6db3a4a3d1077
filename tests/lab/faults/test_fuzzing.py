"""Schemathesis, seeded, against a real server and its own OpenAPI document."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.stacks import LABELS, hosts, stack

EXAMPLES = os.environ.get("FUZZ_EXAMPLES", "15")
CHECKS = "not_a_server_error,content_type_conformance,response_schema_conformance"
PROVIDERS = {
    "lab": {
        "driver": "fake",
        "placement": {"liveness": "heartbeat", "suspect-after": "1h"},
        "options": {"hosts": hosts()},
        "limits": {"instances": 20},
        "labels": LABELS | {"worker": {"joins": True}},
    }
}


@pytest.mark.timeout(3600)
def test_no_request_gets_a_server_error_or_an_answer_outside_the_schema(yard):
    sections = {
        "clusters": {"ci": {"manager": "lab", "label": "worker", "max-size": 3}},
        "images": {"base": {"providers": ["lab"], "format": "raw"}},
    }
    client = yard.configure(PROVIDERS, **sections).start().client
    leases = [client.acquire("small") for _ in range(3)]
    for name in ("shop", "blog"):
        client.apply_stack(stack(name, "diversity", db=("small", 2)))
    known = {
        "leases": [lease.id for lease in leases],
        "nodes": [lease.nodes[0].id for lease in leases],
        "explain": [leases[0].id, leases[1].nodes[0].id],
        "stacks": ["shop", "blog"],
        "hosts": ["h1", "h2"],
        "providers": ["lab"],
        "clusters": ["ci"],
        "images": ["base"],
    }
    done = subprocess.run(
        [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{yard.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {yard.token}", "--checks", CHECKS),
            *("--seed", os.environ.get("FUZZ_SEED", "1"), "--max-examples", EXAMPLES),
            *("--phases", "examples,coverage,fuzzing", "--generation-database", "none"),
            *("--suppress-health-check", "all", "--request-timeout", "60", "--no-color"),
        ],
        cwd=yard.directory,
        env=os.environ
        | {
            "KNOWN_NAMES": json.dumps(known),
            "SCHEMATHESIS_HOOKS": "fuzz_hooks",
            "PYTHONPATH": str(Path(__file__).parent),
            "NO_PROXY": "*",
        },
        capture_output=True,
        text=True,
        check=False,
    )
    print(done.stdout[-6000:], done.stderr[-2000:])
    assert done.returncode == 0
    assert "refusing requests" not in yard.log
