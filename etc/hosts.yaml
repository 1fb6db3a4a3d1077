# This file describes the hosts on which `nodeyard plan` places the stack in etc/stack.yaml.
labels:
  small: {cores: 2, memory: 4GiB}
  large: {cores: 16, memory: 64GiB}
standby: 10%
x-database: &database
  capacity: {cores: 32, memory: 128GiB}
  attributes: {disks: ssd}
  resources:
    volume:
      capacity:
        volumes: {/mnt/a: 500GiB, /mnt/b: 1TiB}
hosts:
  h1: {<<: *database, zone: z1, rack: r1, usage: {cores: 8, memory: 16GiB}}
  h2: {zone: z1, rack: r1, capacity: {cores: 16, memory: 64GiB}, overcommit: {cores: 2}}
  h3: {<<: *database, zone: z1, rack: r2, members: [web-0]}
  h4: {<<: *database, zone: z2, rack: r3}
  h5: {<<: *database, zone: z2, rack: r3, disabled: true}
