# This is an example stack. To see where its members would be placed, run:
#
#   nodeyard plan etc/stack.yaml --hosts etc/hosts.yaml
name: shop
nodes:
  db:
    label: large
    count: 3
    attributes: {disks: ssd}
    resources:
      volume: {volumes: ["AUTO:/var/lib/db:rw:200GiB"]}
  web: {label: small, count: 7, max-per-host: 2}
  queue: {label: small}
  cache:
    resources: {cores: 2.5, memory: 8GiB, cpumem: {bind: true}}
groups:
  db-apart: {type: diversity, level: rack, members: [db]}
  web-quorum: {type: quorum-diversity, level: host, members: [web]}
  close: {type: affinity, level: host, members: [queue, cache]}
