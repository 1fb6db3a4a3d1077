# This config leases pods and whole namespaces of a Kubernetes cluster.
# docs/providers/kubernetes.md describes every key. The manifests in kubernetes-rights/ grant the
# least rights that the driver needs. To try it:
#
#   nodeyard run -c etc/kubernetes.yaml small -- uname -a

state-dir: state

providers:
  cluster:
    driver: kubernetes
    limits: {instances: 20}           # The namespace's ResourceQuotas apply as well.
    launch-timeout: 5m                # This also limits how long a pod waits for a host.
    options:
      kubeconfig: ~/.kube/config      # Omit this and `context` if Nodeyard runs in the cluster.
      context: ci
      namespace: ci                   # Pods are created in this namespace, which must exist.
      # inventory: true               # Nodeyard chooses hosts. No label can then be a namespace.
    labels:
      small:
        image: debian:12
        cores: 500m                   # This is the same as 0.5.
        memory: 512MiB

      gpu:
        image: registry.example.com/trainer:4
        image-pull-secrets: [registry]
        command: [sleep, infinity]    # The node lasts as long as this command runs.
        cores: 4
        max-cores: unlimited          # This is the CPU limit, and `cores` is the request.
        memory: 16GiB
        resources: {nvidia.com/gpu: 1}
        node-selector: {pool: gpu}
        tolerations: [{key: nvidia.com/gpu, operator: Exists}]
        volumes:
          /dev/shm: {emptyDir: {medium: Memory}}
        pod-spec: {runtimeClassName: nvidia}    # Any other field of a pod's spec goes here.

      sandbox:                        # `nodeyard node credential NODE` prints a kubeconfig for it.
        kind: namespace
        cores: 4                      # All pods in the namespace share these amounts.
        memory: 8GiB
        quota: {requests.storage: 20GiB}
