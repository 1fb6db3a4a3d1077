"""Finding out whether cloud-init has ended, from the files that `cloud-init status` reads.

That command starts Python, which takes an emulated guest many seconds, so a shell reads them.
"""

import json

from nodeyard.sdk.errors import DriverError, Rejected

MARK = "nodeyard-cloud-init:"

# cloud-init links status.json as its first stage begins, and result.json after its last. Before
# that, its systemd generator has written `enabled`, even if the services are masked or disabled.
SCRIPT = f"""
run=/run/cloud-init
[ -d $run ] || run=/var/run/cloud-init
has() {{ for file; do [ -e "$file" ] || [ -L "$file" ] && return; done; }}
disabled() {{ has $run/disabled /etc/cloud/cloud-init.disabled; }}
service_is_off() {{
    [ -c /etc/systemd/system/cloud-final.service ] && return
    has /lib/systemd/system/cloud-final.service /usr/lib/systemd/system/cloud-final.service &&
        ! has /etc/systemd/system/*.wants/cloud-final.service \\
            /lib/systemd/system/*.wants/cloud-final.service
}}
if has $run/result.json; then
    echo {MARK}ended; cat $run/result.json
elif has $run/status.json; then
    if disabled; then echo {MARK}disabled; else echo {MARK}running; fi; cat $run/status.json
elif has $run/enabled && ! disabled && ! service_is_off; then
    echo {MARK}waiting
else
    echo {MARK}absent
fi
exit 0
"""


def require_ended(output: str) -> None:
    """Given what `SCRIPT` printed, raise Rejected if cloud-init failed, or DriverError if it runs.

    Warnings, which cloud-init calls recoverable errors, are no failure.
    """
    state, _, text = output.rpartition(MARK)[2].partition("\n")
    try:
        report = json.loads(text)["v1"]
    except (ValueError, KeyError):  # there is no file, or this user may not read it
        report = {}
    # result.json has one list of errors, and status.json has one for each stage.
    parts = [report, *(part for part in report.values() if isinstance(part, dict))]
    if errors := [str(error) for part in parts for error in part.get("errors", ())]:
        raise Rejected(f"cloud-init failed: {'; '.join(dict.fromkeys(errors))}")
    if state == "waiting":
        raise DriverError("cloud-init has not started yet")
    # User data can disable cloud-init during the boot. The present stage is then the last.
    if stage := report.get("stage"):
        raise DriverError(f"cloud-init is still running, in its stage {stage}")
    if state == "running":
        raise DriverError("cloud-init is still running")
