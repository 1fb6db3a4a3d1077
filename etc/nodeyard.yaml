# Nodes on this machine. Try it:
#
#   nodeyard run -c etc/nodeyard.yaml small -- uname -a
#
# docs/configuration.md has every key.

state-dir: state            # the store, the admin token and the nodes; relative to this file
listen: 127.0.0.1:8642

labels:
  small: {min-ready: 0}     # raise it to have a server keep nodes warm
  large: {min-ready: 0}

providers:
  this-machine:
    driver: local           # its quota is the machine's cores and memory
    labels:
      small: {cores: 1, memory: 512MiB}
      large: {cores: 2, memory: 2GiB}
