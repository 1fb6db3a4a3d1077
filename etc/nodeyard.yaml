# This config runs nodes on this machine. To try it:
#
#   nodeyard run -c etc/nodeyard.yaml small -- uname -a
#
# docs/reference/configuration.md describes every key.

# This directory holds the store, the admin token and the nodes. Its path is relative to this file.
state-dir: state
listen: 127.0.0.1:8642

labels:
  small: {min-ready: 0}     # Raise this to have a running server keep nodes warm.
  large: {min-ready: 0}

providers:
  this-machine:
    driver: local           # The provider's quota is this machine's cores and memory.
    labels:
      small: {cores: 1, memory: 512MiB}
      large: {cores: 2, memory: 2GiB}
