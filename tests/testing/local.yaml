providers:
  here:
    driver: local
    labels:
      small: {memory: 256MiB}
