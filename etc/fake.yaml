# Two fake clouds, for trying Nodeyard and for testing programs that use it:
#
#   nodeyard serve -c etc/fake.yaml
#   nodeyard lease create -c etc/fake.yaml small:3

state-dir: fake/state
listen: 127.0.0.1:8643

labels:
  small: {min-ready: 2, max-ready-age: 1h}

providers:
  cheap:
    driver: fake
    priority: 10            # tried first
    limits: {instances: 4}  # our own limit
    options:
      directory: fake/cheap # keeps the cloud on disk, so that it outlives the server
      boot-time: 2s
      quota: {cores: 8, memory: 16GiB}
      foreign: {cores: 2}   # what other people use of that quota
      faults: {boot-failure: 0.1}
    labels:
      small: {cores: 1, memory: 1GiB}

  roomy:
    driver: fake
    priority: 20
    limits: {instances: 20}
    options: {directory: fake/roomy, boot-time: 5s}
    labels:
      small: {cores: 1, memory: 1GiB}
      large: {cores: 8, memory: 32GiB, volume: 40GiB, limits: {instances: 2}}
