# Servers in an OpenStack project. docs/drivers/openstack.md has every key.
#
# It needs the `openstack` extra, and a clouds.yaml. Put in your own names.

state-dir: state

labels:
  small: {min-ready: 1, max-ready-age: 8h}

providers:
  cloud:
    driver: openstack
    rate: 10/s
    limits: {instances: 20}               # on top of the project's own quota
    options:
      cloud: mycloud                      # its name in clouds.yaml
      region: RegionOne
      identity-file: ~/.ssh/id_ed25519    # the private half of the key pair
      # inventory: true                   # Nodeyard chooses hosts; needs an admin's account
    labels:
      small: &ubuntu
        cores: 2                          # the least flavor that has these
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
        floating-ip: public               # the external network
        user-data: |
          #cloud-config
          packages: [build-essential]
