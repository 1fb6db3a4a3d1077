# This config leases Marathon apps on a Mesos cluster. docs/providers/mesos.md describes every key.
#
# The driver has been tested only against a stand-in, so check it on your cluster first:
#
#   nodeyard driver check -c FILE mesos

state-dir: state

providers:
  mesos:
    driver: mesos
    launch-timeout: 5m                # This also limits how long an app waits for an offer.
    options:
      marathon:
        servers:                      # These belong to one Marathon, and are tried in turn.
          - https://marathon-1.example.com:8443
          - https://marathon-2.example.com:8443
        # username: nodeyard
        # password: {file: marathon.password}
        # ca-file: cluster-ca.pem
      group: /ci                      # The apps are created in this Marathon group.
      role: ci                        # Use the top-level group's name or Marathon's default role.
      # inventory: true               # Nodeyard chooses each task's agent. This needs `mesos`.
      # The driver uses the masters to read the role's quota and to manage a cluster. List them all.
      mesos:
        servers:
          - https://master-1.example.com:5050
          - https://master-2.example.com:5050
          - https://master-3.example.com:5050
    labels:
      small:
        command: exec python3 -m http.server $PORT_HTTP    # The node is lost when this ends.
        cores: 0.5
        memory: 512MiB
        ports: {http: {}}
      database:
        image: postgres:17
        environment: {POSTGRES_PASSWORD: change-me}
        cores: 2
        memory: 4GiB
        network: bridge
        ports: {sql: {container-port: 5432}}
        constraints: [[disk, IS, ssd]]                     # `disk` is an agent attribute.
