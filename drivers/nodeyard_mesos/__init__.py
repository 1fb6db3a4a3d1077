"""One-instance Marathon apps on a Mesos cluster, as nodes."""
