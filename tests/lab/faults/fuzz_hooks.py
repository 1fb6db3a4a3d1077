"""Loaded by Schemathesis: lead its requests to things that exist, and keep them short."""

import json
import os
import zlib

import schemathesis

KNOWN = json.loads(os.environ.get("KNOWN_NAMES", "{}"))


@schemathesis.hook
def before_call(context, case, kwargs):
    names = KNOWN.get(case.path.split("/")[2] if case.path.startswith("/v1/") else "", [])
    for key, value in (case.path_parameters or {}).items():
        dice = zlib.crc32(repr((value, case.query, case.body)).encode(errors="replace"))
        if names and key != "version" and dice % 4:
            case.path_parameters[key] = names[dice // 4 % len(names)]
    if isinstance(case.query, dict) and _is_a_long_wait(case.query.get("wait")):
        case.query["wait"] = 0.01


def _is_a_long_wait(value):
    if isinstance(value, list):
        return any(map(_is_a_long_wait, value))
    try:
        return 0 < float(value) <= 3600
    except (TypeError, ValueError, OverflowError):
        return False
