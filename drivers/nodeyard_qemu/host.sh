# Everything that the driver does on a host: host.sh DIRECTORY VERB ARGUMENT...
#
#   vms/NAME/        a VM's record, disk, sockets and logs. Its processes run in this directory.
#   networks/KEY/    the hub that joins one lease's VMs
#   images/KEY       a cached copy of an image
#   snapshots/KEY/   a cached snapshot, or the file `failed` with the reason why there is none
#
# A VM has hard links to the cached files that it needs, so the cache can be deleted at any time.
# Exit status 3 means that the request was refused, and that nothing was changed.

set -eu
umask 077
export LC_ALL=C PATH="$PATH:/usr/sbin:/sbin"
qemu=qemu-system-x86_64

refuse() {
    echo "$*" >&2
    exit 3
}

# Sets $pid to a live process of the directory $1. A process id alone may have been reused.
is_running() {
    for file in "$1/pid" "$1/qemu.pid"; do
        { read -r pid < "$file"; } 2> /dev/null && [ "/proc/$pid/cwd" -ef "$1" ] && return
    done
    return 1
}

# Runs a program in the directory $1 and in a session of its own, so that it outlives the server.
start() (
    cd "$1"
    shift
    setsid "$@" < /dev/null > log 2>&1 9>&- &
    echo $! > pid
)

stop() {
    while is_running "$1"; do
        read -r leader < "$1/pid"
        kill -s KILL -- "-$leader" "$pid" 2> /dev/null || :
        sleep 0.05
    done
}

lock() {
    exec 9> lock
    flock 9
}

find_problem() {
    [ "$(uname -m)" = x86_64 ] || { echo "it is $(uname -m), and only x86_64 is supported"; return; }
    needed="$qemu qemu-img flock setsid tar timeout"
    [ "$1" != nat ] || needed="$needed slirp4netns unshare ip"
    for program in $needed; do
        command -v "$program" > /dev/null || { echo "the program $program is missing"; return; }
    done
    "$qemu" -M none -netdev help | grep -qx stream || { echo "it needs QEMU 7.2 or later"; return; }
    [ "$1" = nat ] || return 0
    cure='allow that, or use `network: isolated` or a `bridge`'
    if ! unshare --user --map-root-user --net --mount true 2> /dev/null; then
        echo "its user may not create user namespaces; $cure"
    elif ! [ -r /dev/net/tun ] || ! [ -w /dev/net/tun ]; then
        echo "its user may not open /dev/net/tun; $cure"
    fi
}

# inspect NETWORK
do_inspect() {
    # /dev/kvm can exist and yet not work. Without the processor's help, as with the module kvm_pvm,
    # it does work, but runs a stock guest far more slowly than emulation does.
    accelerator=kvm
    grep -qwE 'vmx|svm' /proc/cpuinfo &&
        echo quit | "$qemu" -accel kvm -M none -nodefaults -display none -monitor stdio \
            > /dev/null 2>&1 || accelerator=tcg
    echo "accelerator $accelerator"
    echo "cores $(nproc)"
    echo "memory $(($(sed -n 's/^MemTotal: *\([0-9]*\) kB/\1/p' /proc/meminfo) * 1024))"
    echo "version $({ "$qemu" --version || :; uname -r; grep -m1 ^flags /proc/cpuinfo; } 2>&1 | cksum)"
    echo "problem $(find_problem "$1" 2> /dev/null)"
}

do_survey() {
    used=$(du -ck vms/*/disk.qcow2 2> /dev/null | tail -n 1 | cut -f 1)
    echo "$(($(df -k --output=avail . | tail -n 1) + used))"
    # The ports that programs listen on, in hexadecimal.
    cat /proc/net/tcp /proc/net/tcp6 2> /dev/null |
        sed -n 's/^[^:]*: [^:]*:\([0-9A-F]*\) [^ ]* 0A .*/\1/p' | sort -u | tr '\n' ' '
    echo
    for vm in vms/*; do
        if ! { IFS= read -r record < "$vm/record"; } 2> /dev/null; then
            # A record that cannot be read must not make its VM look deleted.
            [ -z "$(find "$vm" -name record ! -readable -size +0 2> /dev/null)" ] ||
                refuse "cannot read $PWD/$vm/record"
            continue
        fi
        flags= log=
        [ ! -s "$vm/pid" ] || flags=launched
        if is_running "$vm"; then
            flags="$flags running"
        else
            log=$(tail -c 400 "$vm/log" 2> /dev/null | tr -c '[:print:]' ' ')
        fi
        ! [ -s "$vm/console" ] && ! [ -e "$vm/console.old" ] || flags="$flags booted"
        for flag in forwarded resumed customized saving saved; do
            [ ! -e "$vm/$flag" ] || flags="$flags $flag"
        done
        printf '%s\t%s\t%s\n' "$flags" "$log" "$record"
    done
}

# has-image KEY
do_has_image() {
    touch -c "images/$1"
    [ ! -e "images/$1" ] || echo yes
}

# add-image KEY BYTES, with the image on stdin
do_add_image() {
    work=$(mktemp -d images/new.XXXXXX)
    trap 'rm -rf "$work"' EXIT
    cat > "$work/given"
    [ "$(stat -c %s "$work/given")" = "$2" ] || refuse "it changed while it was being copied"
    facts=$(qemu-img info "$work/given" 2>&1) || refuse "$facts"
    case $facts in
    *"backing file:"* | *"data file:"*)
        refuse "it depends on another file; make a whole copy with qemu-img convert" ;;
    esac
    facts=$(qemu-img convert -O qcow2 "$work/given" "$work/image" 2>&1) || refuse "$facts"
    qemu-img dd -f qcow2 -O raw bs=512 count=1 if="$work/image" of="$work/first"
    [ "$(od -An -tx1 -j510 "$work/first" 2> /dev/null)" = " 55 aa" ] ||
        refuse "it is not a bootable disk image; if it is compressed, unpack it first"
    chmod 400 "$work/image"
    sync "$work/image"
    mv "$work/image" "images/$1"
}

# launch NAME RECORD IMAGE SNAPSHOT DISK-BYTES NETWORK QEMU-ARGUMENT..., with a tar file on stdin
do_launch() {
    vm=vms/$1 record=$2 image=images/$3 snapshot=snapshots/${4:-none} size=$5
    shift 5
    touch -c "$image"
    [ ! -e "$snapshot/state" ] || touch "$snapshot"
    # A failure is remembered for a day only, since its cause may pass.
    find snapshots -mindepth 2 -name failed -mmin +1440 -delete 2> /dev/null || :
    find images snapshots -mindepth 1 -maxdepth 1 -mtime +2 -exec rm -rf {} + 2> /dev/null || :

    mkdir "$vm"
    trap 'stop "$vm"; rm -rf "$vm"; exit 3' EXIT
    printf '%s\n' "$record" > "$vm/record"
    sync "$vm/record" "$vm" vms
    tar -x --no-same-owner -m -C "$vm"
    least=$(qemu-img info "$image" | sed -n 's/^virtual size: .*(\([0-9]*\) bytes)/\1/p')
    [ "$size" -ge "$least" ] ||
        refuse "the image does not fit; set the label's disk to $(((least - 1 >> 20) + 1))MiB or more"
    ln "$image" "$vm/image.qcow2"
    backing=image.qcow2
    if [ -e "$snapshot/failed" ]; then
        : > "$vm/saved"
    elif [ -e "$snapshot/state" ]; then
        # The snapshot's seed stays, or cloud-init would set the VM up again at a reboot.
        ln -f "$snapshot/state" "$snapshot/snapshot.qcow2" "$snapshot/seed.iso" "$vm"
        echo "../../$snapshot" > "$vm/resumed"
        echo "This VM resumed from a snapshot, so its console shows no boot." > "$vm/console.old"
        backing=snapshot.qcow2
        set -- "$@" -incoming 'exec:cat state'
    fi
    qemu-img create -q -f qcow2 -F qcow2 -b "$backing" "$vm/disk.qcow2" "$size"
    start "$vm" sh vm.sh run "$@"
    trap - EXIT
}

# delete NAME
do_delete() {
    vm=vms/$1
    [ -d "$vm" ] || return 0
    stop "$vm"
    if [ -s "$vm/network" ]; then
        lock
        network=networks/$(cat "$vm/network")
        rm -f "$network/$1.member"
        if ! ls "$network"/*.member > /dev/null 2>&1; then
            stop "$network"
            rm -rf "$network"
        fi
    fi
    # The record goes last, so that the VM is listed for as long as anything is left of it.
    find "$vm" -mindepth 1 ! -name record -delete 2> /dev/null || :
    rm -rf "$vm"
}

# join NAME KEY
do_join() {
    lock
    network=networks/$2
    echo "$2" > "vms/$1/network"
    ! [ -e "$network/$1.member" ] || ! is_running "$network" || return 0
    mkdir -p "$network"
    : > "$network/$1.member"
    # No holder has the VMs yet, so the hub can simply start again with one more port.
    stop "$network"
    set --
    for member in "$network"/*.member; do
        name=$(basename "$member" .member)
        is_running "vms/$name" || continue
        set -- "$@" -netdev "stream,id=vm$#,addr.type=unix,addr.path=../../vms/$name/lease.sock" \
            -netdev "hubport,id=port$#,hubid=0,netdev=vm$#"
    done
    start "$network" "$qemu" -M none -nodefaults -no-user-config -display none \
        -sandbox on,spawn=deny,elevateprivileges=deny "$@"
}

# locate NAME prints a short path to the VM's directory, since a socket's path has a length limit.
do_locate() {
    is_running "vms/$1" || refuse "the VM is not running"
    echo "/proc/$pid/cwd"
}

# console NAME
do_console() {
    cat "vms/$1/console.old" "vms/$1/console" 2> /dev/null | tail -c 262144
}

# flag NAME FLAG
do_flag() {
    : > "vms/$1/$2"
}

# begin-save NAME KEY prints yes if the snapshot is still needed.
do_begin_save() {
    [ ! -e "snapshots/$2/state" ] && [ ! -e "snapshots/$2/failed" ] || return 0
    : > "vms/$1/saving"
    mkdir -p "vms/$1/save"
    echo yes
}

# save-disk NAME, while the VM is paused
do_save_disk() {
    cp --reflink=auto "vms/$1/disk.qcow2" "vms/$1/save/snapshot.qcow2"
    ln -f "vms/$1/seed.iso" "vms/$1/save"
}

# customize NAME
do_customize() {
    cd "vms/$1"
    sh vm.sh customize
}

# publish NAME KEY
do_publish() {
    chmod 400 "vms/$1/save"/*
    sync "vms/$1/save"/*
    # Another VM may have been quicker.
    mv -T "vms/$1/save" "snapshots/$2" 2> /dev/null || :
}

# give-up KEY REASON
do_give_up() {
    mkdir -p "snapshots/$1"
    printf '%s\n' "$2" > "snapshots/$1/failed"
}

# end-save NAME
do_end_save() {
    rm -rf "vms/$1/save"
    : > "vms/$1/saved"
}

case $1 in /*) directory=$1 ;; *) directory=$HOME/$1 ;; esac
verb=do_$(echo "$2" | tr - _)
shift 2
mkdir -p "$directory/vms" "$directory/networks" "$directory/images" "$directory/snapshots"
cd "$directory"
"$verb" "$@"
