"""The kinds of event. The engine's tests and the simulator check that no other kind occurs."""

_BY_SUBJECT = {
    "alarm": "raised cleared",
    "cluster": "resized shortfall worker-wanted joined cordoning draining uncordoned kept deleting "
    "worker-gone",
    "config": "reloaded",
    "host": "alive suspect dead disabled enabled",
    "image": "added building uploaded checking ready failed deleting withdrawn gone",
    "job": "succeeded failed cancelled timed-out lost clean-up-failed",
    "lease": "pending active released expired failed node-lost closed",
    "node": "launching uncertain adopted launch-failed kept ready spare in-use held reached moving "
    "moved move-failed displaced instance-starting instance-running instance-stopped "
    "instance-failed instance-deleting instance-unknown deleting console-kept delete-failed gone "
    "leaked notice",
    "provider": "paused resumed suspended rate-limited variant-full draining removed "
    "purging purged",
    "runner": "wanted started connected busy removing failed gone abandoned",
    "runner-pool": "draining removed",
    "stack": "planned member-lost deleted",
    "store": "restored confirmed",
    "token": "created rotated enabled revoked",
    "webhook": "failed",
}
EVENT_KINDS = [f"{name}.{kind}" for name, kinds in _BY_SUBJECT.items() for kind in kinds.split()]
