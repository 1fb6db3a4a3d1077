providers:
  here:
    driver: local
    idle-poll-interval: 0.1s
    labels:
      small: {memory: 256MiB}
