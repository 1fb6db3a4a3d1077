"""Why a key that the import does not read is left out."""

_REASONS = {
    "zookeeper-servers zookeeper-tls zookeeper-timeout": "Nodeyard has a `store` of its own",
    "webapp": "the API and the web page are at `listen`",
    "images-dir build-log-dir build-log-retention": "images and their logs are in `state-dir`",
    "delete-after-upload keep-formats": "Nodeyard decides which built files stay",
    "elements-dir release env-vars build-timeout": "no build that was imported uses it",
    "rebuild-age": "the image is paused, or has no build",
    "max-hold-age": "each hold is given its own length",
    "python-path shell-type": "it is a hint for Zuul, which a node's connection does not carry",
    "node-attributes": "a node has no attributes for its holder",
    "console-log": "`nodeyard node console` shows any node's log, and failed boots' are kept",
    "clean-floating-ips port-cleanup-interval": "Nodeyard sweeps what it made, and nothing else",
    "nodepool-id": "Nodeyard marks what it makes with its installation's id",
    "hostname-format image-name-format": "Nodeyard chooses the names",
    "post-upload-hook": "an image's `check` runs on a node instead, and needs another command",
    "ignore-provider-quota": "a provider's quota always counts",
    "meta metadata": "an uploaded image cannot be given properties",
    "dynamic-instance-properties dynamic-labels": "a lease's details do not reach the instance",
    "extra-resources default-label-extra-resources": (
        "Nodepool only counted these, while a label's `resources` are requested for its pod"
    ),
    "username password api-key auth-url project-id project-name image-type api-timeout": (
        "here it belongs in clouds.yaml"
    ),
    "cron targets gearman-servers zmq-publishers script-dir images ready-script": (
        "it is from before Nodepool 3"
    ),
}
_BY_KEY = {key: reason for keys, reason in _REASONS.items() for key in keys.split()}


def reason_for(key: str) -> str:
    return _BY_KEY.get(key, "it has no counterpart here")
