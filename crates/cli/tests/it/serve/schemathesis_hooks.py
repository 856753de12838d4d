"""Keeps generated requests to the test's own folders and kinds, and leads them to things that exist.

Only values of the right type are replaced, so a request that was meant to be wrong stays wrong.
"""

import os
import zlib

import schemathesis

FOLDER = os.environ["PINNED_FOLDER"]
PINNED = {"url": os.environ["PINNED_REPOSITORY"], "dir": FOLDER, "from": FOLDER}
OTHER_KINDS = ("docker", "e2b", "kubernetes")
# Chance seldom makes a body that these accept, so each one's first valid request gets this.
PLAIN_BODIES = {
    "/v1/sandboxes": {},
    "/v1/sandboxes/{id}/exec": {"command": "true"},
    "/v1/sessions/{id}/messages": {"text": "hello"},
}


def pin(value):
    if isinstance(value, list):
        return [pin(item) for item in value]
    if not isinstance(value, dict):
        return value
    pinned = {}
    for name, field in value.items():
        if name in PINNED and isinstance(field, str):
            field = PINNED[name]
        elif name == "kind" and any(kind in repr(field) for kind in OTHER_KINDS):
            field = "local" if field in OTHER_KINDS else "no such kind"
        elif name == "port_bind" and isinstance(field, str):
            field = "127.0.0.1"
        elif name == "toolchains" and field is True:
            field = False
        pinned[name] = pin(field)
    return pinned


@schemathesis.hook
def before_load_schema(context, raw_schema):
    """Closes what is open only for the sake of answers, so an unknown field counts as wrong input."""
    schemas = raw_schema["components"]["schemas"]
    shared = [schemas[name] for name in ("SandboxConfig", "Mount", "Limits", "Repo", "ClientTool")]
    for schema in shared + schemas["Network"]["oneOf"]:
        if "properties" in schema:
            schema["additionalProperties"] = False


@schemathesis.hook
def before_call(context, case, kwargs):
    is_valid_post = case.method.upper() == "POST" and case.meta.generation.mode.is_positive
    is_plain = is_valid_post and case.path in PLAIN_BODIES
    if is_plain:
        case.body, case.media_type = PLAIN_BODIES.pop(case.path), "application/json"
        (case.headers or {}).pop("Idempotency-Key", None)
    if isinstance(case.body, (dict, list)):
        case.body = pin(case.body)
    if str((case.query or {}).get("wait")).replace(".", "", 1).isdigit():
        if float(case.query["wait"]) <= 300:
            case.query["wait"] = 0.001
    given = (case.path_parameters or {}).get("id")
    if given is None:
        return
    known = os.environ["KNOWN_SESSION" if "/sessions/" in case.path else "KNOWN_SANDBOX"]
    known = known.rsplit("/", 1)[1]
    if case.method.upper() == "DELETE" and case.path.endswith("{id}"):
        if given == known:
            case.path_parameters["id"] = "spared"
    elif is_plain or zlib.crc32(repr(given).encode()) % 8:
        case.path_parameters["id"] = known
