# shellcheck shell=bash
# The settings of a node's network, containerd and kubelet.

configure_node() { # N DIRECTORY
    local n=$1 dir=$2
    cat >"$dir/cni/lab.conflist" <<END
{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "ptp", "ipam":
 {"type": "host-local", "subnet": "10.244.$n.0/24", "routes": [{"dst": "10.244.0.0/16"}]}}]}
END
    cat >"$dir/containerd.toml" <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
grpc.address = "$cri"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$image"
stream_server_port = "$((20100 + n))"
restrict_oom_score_adj = true # Works without CAP_SYS_RESOURCE.
disable_apparmor = true
cni = {bin_dir = "$LAB_TOOLS/deb/usr/lib/cni", conf_dir = "$dir/cni"}
END
    cat >"$dir/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
port: $((20200 + n))
healthzPort: 0
nodeLeaseDurationSeconds: 10 # Renewed every 2.5 s, so only a dead node is silent for 20 s.
authentication: {x509: {clientCAFile: "$state/ca.crt"}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix://$cri
staticPodPath: "$dir/manifests"
volumePluginDir: /var/lib/flex
resolvConf: ""
protectKernelDefaults: true
makeIPTablesUtilChains: false
oomScoreAdj: 0
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard:
  {memory.available: 0%, nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
END
}
