# Marathon apps on a Mesos cluster. docs/drivers/mesos.md has every key.
#
# This driver has met only a stand-in, so check it first: nodeyard driver check -c FILE mesos

state-dir: state

providers:
  mesos:
    driver: mesos
    launch-timeout: 5m                # also how long an app may wait for an offer
    options:
      marathon:
        servers:                      # of one Marathon, tried in turn
          - https://marathon-1.example.com:8443
          - https://marathon-2.example.com:8443
        # username: nodeyard
        # password: {file: marathon.password}
        # ca-file: cluster-ca.pem
      group: /ci                      # the apps are made here
      role: ci                        # Marathon takes the top group's name, or its default role
      # inventory: true               # Nodeyard chooses the agents; needs `mesos`
      mesos:                          # for the role's quota and for clusters; name every master
        servers:
          - https://master-1.example.com:5050
          - https://master-2.example.com:5050
          - https://master-3.example.com:5050
    labels:
      small:
        command: exec python3 -m http.server $PORT_HTTP    # the node is lost when it ends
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
        constraints: [[disk, IS, ssd]]                     # an attribute of the Mesos agents
