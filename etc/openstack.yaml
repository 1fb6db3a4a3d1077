# This config leases servers in an OpenStack project. docs/providers/openstack.md describes every
# key.
#
# The driver needs the `openstack` extra and a clouds.yaml. Replace the names below with your own.

state-dir: state

labels:
  small: {min-ready: 1, max-ready-age: 8h}

providers:
  cloud:
    driver: openstack
    rate: 10/s
    limits: {instances: 20}               # The project's own quota applies as well.
    options:
      cloud: mycloud                      # This is the cloud's name in clouds.yaml.
      region: RegionOne
      identity-file: ~/.ssh/id_ed25519    # This is the private key of the labels' key pair.
      # inventory: true                   # Nodeyard chooses hosts. This needs an admin's account.
    labels:
      small: &ubuntu
        cores: 2                          # The driver picks the smallest flavor that fits.
        memory: 4GiB
        image: ubuntu-24.04
        user: ubuntu
        key-pair: nodeyard
        networks: [private]
        security-groups: [default, ssh]
      builder:
        <<: *ubuntu
        cores: 16
        memory: 32GiB
        boot-volume: 200GiB
        floating-ip: public               # The floating IP comes from this external network.
        user-data: |
          #cloud-config
          packages: [build-essential]
