"""The replies of a failing or throttling server, in a form that the driver's library can parse."""

import json

from nodeyard.testing.relay.exchanges import Exchange, Fault, Headers

_MESSAGE = "injected by the conformance kit"


def error_reply(exchange: Exchange) -> tuple[int, Headers, bytes]:
    throttles = exchange.fault is Fault.THROTTLE
    status = 429 if throttles else 500
    if exchange.header("x-amz-target"):
        name = "ThrottlingException" if throttles else "InternalFailure"
        kind, body = "application/x-amz-json-1.1", json.dumps({"__type": name, "message": _MESSAGE})
    elif "Action" in exchange.sent and "json" not in exchange.header("accept"):
        # This is EC2's form. AWS's libraries also accept it for their other query APIs.
        name = "RequestLimitExceeded" if throttles else "InternalError"
        error = f"<Error><Code>{name}</Code><Message>{_MESSAGE}</Message></Error>"
        kind, body = "text/xml", f"<Response><Errors>{error}</Errors></Response>"
    else:
        details = {"code": status, "message": _MESSAGE}
        kind, body = "application/json", json.dumps({"error": details, **details})
    headers = [("Content-Type", kind), ("Content-Length", str(len(body)))]
    return status, headers + ([("Retry-After", "1")] if throttles else []), body.encode()
