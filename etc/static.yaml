# Machines that you already have, reached over SSH. docs/drivers/static.md has every key.
#
# Put in your own names and keys: `ssh-keyscan HOST` prints a machine's.

state-dir: state

providers:
  lab:
    driver: static
    labels: {small: {}, gpu: {}}
    options:
      user: ci
      identity-file: ~/.ssh/id_ed25519
      health-check: test -w /tmp      # while it fails, the machine gets no new node
      machines:
        build-1.example.com:
          host-keys: [ssh-ed25519 AAAAPutTheMachinesOwnKeyHere]
          labels: [small]
          slots: 4                    # nodes at once
        gpu-1.example.com:
          host-keys: [ssh-ed25519 AAAAPutTheMachinesOwnKeyHere]
          labels: [small, gpu]
