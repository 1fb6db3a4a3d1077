# This config leases machines that you already have, and reaches them over SSH.
# docs/providers/static.md describes every key.
#
# Replace the names and host keys with your own. `ssh-keyscan HOST` prints a machine's host keys.

state-dir: state

providers:
  lab:
    driver: static
    labels: {small: {}, gpu: {}}
    options:
      user: ci
      identity-file: ~/.ssh/id_ed25519
      health-check: test -w /tmp      # While this command fails, the machine gets no new nodes.
      machines:
        build-1.example.com:
          host-keys: [ssh-ed25519 AAAAPutTheMachinesOwnKeyHere]
          labels: [small]
          slots: 4                    # The machine carries up to four nodes at once.
        gpu-1.example.com:
          host-keys: [ssh-ed25519 AAAAPutTheMachinesOwnKeyHere]
          labels: [small, gpu]
