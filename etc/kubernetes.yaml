# Pods and whole namespaces of a Kubernetes cluster. docs/drivers/kubernetes.md has every key,
# and kubernetes-rights/ has the least rights.
#
#   nodeyard run -c etc/kubernetes.yaml small -- uname -a

state-dir: state

providers:
  cluster:
    driver: kubernetes
    limits: {instances: 20}           # beside the namespace's own ResourceQuotas
    launch-timeout: 5m                # also how long a pod waits for a host
    options:
      kubeconfig: ~/.kube/config      # leave out both of these inside the cluster
      context: ci
      namespace: ci                   # where the pods go; it must exist
      # inventory: true               # Nodeyard chooses hosts; then no label can make namespaces
    labels:
      small:
        image: debian:12
        cores: 0.5
        memory: 512MiB

      gpu:
        image: registry.example.com/trainer:4
        image-pull-secrets: [registry]
        command: [sleep, infinity]    # the node lasts while this runs
        cores: 4
        max-cores: unlimited          # the limit; `cores` is the request
        memory: 16GiB
        resources: {nvidia.com/gpu: 1}
        node-selector: {pool: gpu}
        tolerations: [{key: nvidia.com/gpu, operator: Exists}]
        volumes:
          /dev/shm: {emptyDir: {medium: Memory}}
        pod-spec: {runtimeClassName: nvidia}    # anything else that a pod's spec takes

      sandbox:                        # `nodeyard node credential NODE` prints its kubeconfig
        kind: namespace
        cores: 4                      # for all of its pods together
        memory: 8GiB
        quota: {requests.storage: 20GiB}
