# This config has two simulated clouds. Use it to try Nodeyard, or to test programs that use it:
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
    priority: 10            # The provider with the lowest number is tried first.
    limits: {instances: 4}  # Nodeyard enforces this limit in addition to the cloud's quota.
    options:
      directory: fake/cheap # The cloud is kept on disk, so it survives a restart of Nodeyard.
      boot-time: 2s
      quota: {cores: 8, memory: 16GiB}
      foreign: {cores: 2}   # Other people use this much of the quota.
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
