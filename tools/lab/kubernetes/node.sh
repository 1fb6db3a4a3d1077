# shellcheck shell=bash
# A node: containerd and a kubelet, cut off from the state of the host.

enter_cgroups() { # UNIT: nest under the caller's cgroups, whose limits then still hold.
    local controller path cgroup name
    name=kubernetes-lab-$(cksum <<<"$state" | cut -d' ' -f1)-$1
    while IFS=: read -r _ controller path; do
        [[ -n $controller ]] || continue
        cgroup=/sys/fs/cgroup/${controller#name=}${path%/}/$name
        echo "$cgroup" >>"$1.cgroups"
        mkdir -p "$cgroup"
        if [[ $controller == cpuset ]]; then
            cat "$cgroup/../cpuset.cpus" >"$cgroup/cpuset.cpus"
            cat "$cgroup/../cpuset.mems" >"$cgroup/cpuset.mems"
        fi
        echo $$ >"$cgroup/cgroup.procs"
    done <<<"$(</proc/self/cgroup)"
}

isolate_node() { # DIRECTORY
    local dir=$1 controller setting
    # Let the node see its own cgroups as the root, and none of the host's state.
    umount -R /sys/fs/cgroup
    mount -t tmpfs tmpfs /sys/fs/cgroup
    while IFS=: read -r _ controller _; do
        [[ -n $controller ]] || continue
        mount --mkdir -t cgroup -o "${controller/#name=/none,name=}" \
            cgroup "/sys/fs/cgroup/${controller#name=}"
    done </proc/self/cgroup
    mount -t tmpfs tmpfs /run
    mount --bind "$dir/lib" /var/lib
    mount --bind "$dir/log" /var/log
    # A kubelet would set these for the whole machine: show it copies instead.
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        echo "${setting#*=}" >"$dir/sysctl/${setting//\//.}"
        mount --bind "$dir/sysctl/${setting//\//.}" "/proc/sys/${setting%=*}"
    done
    mount --make-rshared / # Only inside: unshare has cut the link to the host's mounts.
}

run_node() { # N. First process of a node's namespaces.
    local n=$1 name=node-$1
    local dir=$state/$name
    mkdir -p "$dir"/{lib,log,cni,manifests,sysctl}
    hostname "$name"
    ip address replace "10.244.0.$n/32" dev lo # The kubelet refuses 127/8 as a node IP.
    isolate_node "$dir"
    configure_node "$n" "$dir"
    containerd --config "$dir/containerd.toml" &>>"log/$name-containerd.log" &
    await "the image import" ctr --address $cri --namespace k8s.io images import image.tar
    kubelet --config "$dir/kubelet.yaml" --kubeconfig "kubeconfigs/$name" --node-ip "10.244.0.$n" \
        &>>"log/$name-kubelet.log" &
    wait -n
}

start_node() { # N
    local control
    control=$(pid_of control) || die "the lab is down"
    gone "node-$1" >/dev/null || return 0
    [[ -d /sys/fs/cgroup/memory ]] || die "nodes need cgroup v1; LAB_NODES=0 runs without"
    stop_unit "node-$1"
    start_unit "node-$1" nsenter --net=/proc/self/fd/3 bash "$self" _boot "$1" \
        3<"/proc/$control/ns/net"
}

schedulable() { # N: Ready, and the start-up taint is lifted.
    local facts='{.status.conditions[?(@.type=="Ready")].status} {.spec.taints[*].key}'
    facts=$(kc get node "node-$1" -o "jsonpath=$facts") &&
        [[ $facts == True* && $facts != *not-ready* && $facts != *unreachable* ]]
}
