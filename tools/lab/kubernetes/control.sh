# shellcheck shell=bash
# The control plane, and the relay that publishes its port.

run_control() { # First process of the control plane's namespaces.
    ip link set lo up
    printf '127.0.0.1 %s\n' localhost node-{1..99} >hosts
    mount --bind hosts /etc/hosts
    socat UNIX-LISTEN:api.sock,fork,backlog=512 "TCP:127.0.0.1:$LAB_PORT,nodelay" &
    etcd --data-dir etcd --unsafe-no-fsync --listen-peer-urls http://127.0.0.1:20380 \
        --{listen,advertise}-client-urls=http://127.0.0.1:20379 &>log/etcd.log &
    # shellcheck disable=SC2086
    kube-apiserver --etcd-servers http://127.0.0.1:20379 --secure-port "$LAB_PORT" \
        --{bind,advertise}-address=127.0.0.1 --endpoint-reconciler-type none \
        --tls-cert-file api.crt --tls-private-key-file api.key --token-auth-file tokens.csv \
        --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction \
        --service-account-{key,signing-key}-file=tokens.key \
        --service-account-issuer https://lab.invalid \
        --service-cluster-ip-range 10.96.0.0/16 --kubelet-preferred-address-types Hostname \
        --kubelet-client-certificate api.crt --kubelet-client-key api.key \
        $LAB_APISERVER_FLAGS &>log/apiserver.log &
    await "the API server" kc get --raw /readyz
    local common=(--kubeconfig "$LAB_DIR/kubeconfig" --secure-port 0 --leader-elect=false)
    kube-controller-manager "${common[@]}" --root-ca-file ca.crt \
        --service-account-private-key-file tokens.key \
        --node-monitor-grace-period 20s --node-monitor-period 2s \
        --flex-volume-plugin-dir "$state/flex" &>log/controller-manager.log &
    kube-scheduler "${common[@]}" &>log/scheduler.log &
    wait -n # One part ending takes the unit down, so that status shows it.
}

start_control() {
    start_unit control --net bash "$self" _control
    start_unit relay socat \
        "TCP-LISTEN:$LAB_PORT,bind=127.0.0.1,fork,reuseaddr,nodelay,backlog=512" UNIX:api.sock
    await "the API server" kc get --raw /readyz
}
