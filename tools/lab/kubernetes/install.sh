# shellcheck shell=bash
# Getting the programs, from Debian and conda-forge.

apt_get() { # Package lists may be absent or old, so a failure is tried again after an update.
    local apt=(apt-get -qq -y -o DPkg::Lock::Timeout=900 -o APT::Sandbox::User=root)
    "${apt[@]}" "$@" || { "${apt[@]}" update && "${apt[@]}" "$@"; }
}

install_system_packages() {
    local missing=()
    command -v ip >/dev/null || missing+=(iproute2)
    command -v pgrep >/dev/null || missing+=(procps)
    ldconfig -p | grep -F libseccomp.so.2 >/dev/null || missing+=(libseccomp2) # for runc
    ((${#missing[@]} == 0)) ||
        DEBIAN_FRONTEND=noninteractive apt_get install --no-install-recommends "${missing[@]}" >&2
}

install_tools() {
    local deb
    [[ ! -e $LAB_TOOLS/complete ]] || return 0
    command -v micromamba >/dev/null || die "micromamba is not on the PATH; install it first"
    micromamba create -q -y -p "$LAB_TOOLS" --override-channels -c conda-forge \
        kubernetes-{server,node,client}=1.34 etcd socat openssl >&2
    # Unpacked, not installed: installing containerd would enable a system service.
    mkdir -p "$LAB_TOOLS/deb"
    (
        cd "$LAB_TOOLS/deb" || exit
        apt_get download containerd runc busybox-static containernetworking-plugins
        for deb in *.deb; do
            dpkg-deb -x "$deb" .
            rm "$deb"
        done
    )
    touch "$LAB_TOOLS/complete"
}
