# Runs one VM, in its own directory: vm.sh run NETWORK QEMU-ARGUMENT..., or vm.sh customize

# Sends the guest's customize.py the time and the VM's identity, over the second serial port.
customize() {
    timeout --foreground 120 sh -ec '
        exec < setup.out
        # Until the guest has spoken, it may not have resumed, and would lose what is sent.
        read -r answer
        { date +%s.%N; cat identity; } > setup.in
        while read -r answer; do
            case $answer in
            *waiting) ;;
            *customized) exit ;;
            *) echo "$answer" >&2; exit 1 ;;
            esac
        done' || { echo "the guest did not take its new identity" >&2; return 1; }
    : > customized
    rm -f identity state
}

# Keeps the end of the console's output, so that a guest cannot fill its host's disk through it.
keep_console() {
    while dd bs=1 count=1048576 of=console 2> /dev/null && [ "$(wc -c < console)" -eq 1048576 ]; do
        mv console console.old
    done
}

# Later nodes boot afresh, instead of failing in the same way.
give_up_snapshot() {
    snapshot=$(cat resumed)
    rm -f "$snapshot"/*
    cp log "$snapshot/failed"
}

run() {
    network=$1
    shift
    set -- sh -c 'echo $$ > qemu.pid; exec qemu-system-x86_64 "$@"' sh "$@"
    mkfifo setup.in setup.out
    if [ "$network" = nat ]; then
        # QEMU's own NAT leads to the loopback interface of wherever QEMU runs. So QEMU gets a
        # network namespace, which slirp4netns connects to everything but the host's loopback.
        mkfifo namespace connected
        mkdir etc
        cp /etc/ld.so.cache etc 2> /dev/null
        echo 'nameserver 10.213.1.3' > etc/resolv.conf
        {
            read -r pid < namespace
            exec slirp4netns --configure --disable-host-loopback --enable-seccomp --mtu=65520 \
                --cidr=10.213.1.0/24 --api-socket=slirp.sock --ready-fd=3 "$pid" tap0 \
                3> connected > slirp.log 2>&1
        } &
        set -- unshare --user --map-root-user --net --mount sh -ec '
            echo $$ > namespace
            [ "$(head -c 1 connected)" = 1 ] || { cat slirp.log >&2; exit 1; }
            # If the host is a cloud server, its metadata service holds its credentials.
            ip route add prohibit 169.254.0.0/16
            mount --bind etc /etc
            exec "$@"' sh "$@"
    fi
    if [ -e resumed ]; then
        { customize || { give_up_snapshot; kill -s KILL 0; }; } &
    fi
    "$@" | keep_console
    if [ -e resumed ] && [ ! -e customized ] && grep -q migration log; then
        give_up_snapshot
    fi
    kill -s KILL 0
}

"$@"
