# What the driver does on a machine: sh -c THIS sh VERB DIRECTORY AUTHORIZED_KEYS ARGUMENT...
#
# DIRECTORY/nodes/NAME/ holds a node's `marker`, the `host` that it is on (machines may share a
# home), the `marks` by which its processes are known (its own, and one for each key), its `work`
# directory, and the rest of what `enter` gives its holder. DIRECTORY/logins/HOST.MARK/ has the same
# for the logins with a key that several nodes have. DIRECTORY/leftovers/ has the files that this
# user could not remove. Every verb is safe to repeat.

set -eu
verb=$1 root=$2 keys=$3
shift 3
host=$(cat /etc/machine-id 2>/dev/null) && [ -n "$host" ] || host=$(uname -n)

fail() { printf '%s\n' "$*" >&2; exit 1; }

# Other nodes, and other installations, share the directory.
locked() (
    umask 077
    mkdir -p "$root/nodes"
    exec 9>>"$root/lock"
    flock 9
    "$@"
)

# Installations with different directories still share the keys file. Call this inside `locked`.
lock_keys() {
    mkdir -p "$(dirname "$keys")"
    keys=$(readlink -f "$keys")
    exec 8>>"$keys.nodeyard-lock"
    flock 8
}

is_here() { [ "$(cat "$1/host" 2>/dev/null || echo "$host")" = "$host" ]; }

run_operators_command() {
    [ -n "$2" ] || return 0
    # Log to a file, because a process that the command leaves behind would keep a pipe open.
    log=$(mktemp)
    sh -c "$2" >"$log" 2>&1 </dev/null && status=0 || status=$?
    said=$(tail -n 3 "$log")
    rm -f "$log"
    [ "$status" -eq 0 ] || fail "$1 exited with status $status: $said"
}

list_markers() {
    for node in "$root"/nodes/*; do
        if [ -d "$node" ] && is_here "$node"; then
            printf 'node %s %s\n' "${node##*/}" "$(cat "$node/marker" 2>/dev/null)"
        fi
    done
}

check_health() {
    [ -r /proc/self/limits ] || fail "it does not run Linux"
    command -v flock >/dev/null || fail "it lacks the program flock"
    run_operators_command "its health check" "$1"
}

# A reboot can hide nodes that still have their data, so report an unhealthy machine, not a loss.
check_held() {
    for name; do
        [ -e "$root/enter" ] || [ -d "$root/nodes/$name" ] ||
            fail "the directory $root is missing; mount it again, or release the nodes that it held"
        is_here "$root/nodes/$name" ||
            fail "its machine ID or host name has changed; restore it, or release the nodes that it held"
    done
}

survey() {
    health_check=$1
    shift
    [ ! -d "$root/nodes" ] || locked list_markers
    for each in "$root"/leftovers/*; do [ ! -d "$each" ] || echo leftovers; done
    check_held "$@"
    check_health "$health_check"
}

install_script() {
    printf '%s' "$2" >"$root/$1.new"
    chmod u+x "$root/$1.new"
    mv "$root/$1.new" "$root/$1"
}

take_slot() {
    name=$1 marker=$2 mark=$3 slots=$4 enter=$5 environment=$6 profile=$7 ssh=$8
    if [ ! -d "$root/nodes/$name" ]; then
        [ "$(list_markers | wc -l)" -lt "$slots" ] || fail "all of its slots are taken"
        install_script environment "$environment"
        install_script profile "$profile"
        mkdir -p "$root/bin"
        for program in ssh scp sftp; do
            if command -v "$program" >/dev/null; then install_script "bin/$program" "$ssh"; fi
        done
        install_script enter "$enter"
        remove_tree "$root/draft"
        mkdir -p "$root/draft/work"
        : >"$root/draft/own-home"
        printf '%s\n' "$marker" >"$root/draft/marker"
        printf '%s\n' "$host" >"$root/draft/host"
        printf '%s\n' "$mark" >"$root/draft/marks"
        mv "$root/draft" "$root/nodes/$name"
    fi
}

claim() {
    check_health "$1"
    shift
    locked take_slot "$@"
}

# Runs one of the operator's hooks: run_hook NAME COMMAND DIRECTORY
run_hook() (
    case $3 in /*) directory=$3 ;; *) directory=$PWD/$3 ;; esac
    export NODEYARD_NODE_DIRECTORY="$directory"
    run_operators_command "the $1 command" "$2"
)

# The command carries the node's mark, so that the node's clean-up ends whatever it leaves running.
set_up() {
    read -r mark <"$root/nodes/$1/marks"
    export NODEYARD_STATIC_MARK="$mark"
    run_hook setup "$2" "$root/nodes/$1"
}

add_keys() {
    name=$1
    shift
    marks=$root/nodes/$name/marks
    [ -f "$marks" ] || fail "the node has been released"
    lock_keys
    touch "$keys"
    [ -z "$(tail -c 1 "$keys")" ] || echo >>"$keys"
    for key; do
        # sshd takes the first line with a key, so every line with that key has the same mark.
        sum=$(printf '%s\n' "$(id -u) $keys $key" | cksum)
        mark=$((1073741824 + ${sum%% *} % 1073741824))
        line="command=\"exec sh $root/enter $mark\" $key nodeyard:$name"
        grep -qxF -e "$mark" "$marks" || printf '%s\n' "$mark" >>"$marks"
        grep -qxF -e "$line" "$keys" || printf '%s\n' "$line" >>"$keys"
    done
}

grant() { locked add_keys "$@"; }

# Prints the directory, the mark and the node of each of our lines in the keys file.
granted() {
    [ ! -e "$keys" ] ||
        sed -n 's|^command="exec sh \([^ ]*\)/enter \([0-9]*\)" .* nodeyard:\([^ ]*\)$|\1 \2 \3|p' "$keys"
}

shut_out() {
    node=$root/nodes/$1
    # Its holder may have removed it, or put something else in its place.
    if [ -L "$node" ] || [ ! -d "$node" ]; then rm -f "$node"; fi
    [ -e "$node/marker" ] || clear_mounts "$node"
    mkdir -p "$node"
    rm -f "$node/marks"
    [ -e "$keys" ] || return 0
    lock_keys
    lines=$(granted)
    own=$(printf '%s\n' "$lines" | sed -n "s|^[^ ]* \([0-9]*\) $1\$|\1|p")
    [ -n "$own" ] || return 0
    printf '%s\n' "$own" >>"$node/ending"
    # Replace the file atomically, so that a failure cannot lock anyone out.
    draft=$(mktemp "$keys.XXXXXX")
    cp -p "$keys" "$draft" && sed "/ nodeyard:$1\$/d" "$keys" >"$draft" && mv "$draft" "$keys" ||
        { rm -f "$draft"; fail "cannot rewrite $keys"; }
}

# Succeeds if another node on this machine has the same key, and so may own the key's processes.
is_shared() {
    granted | while read -r directory other name; do
        if [ "$other" = "$1" ] && is_here "$directory/nodes/$name"; then echo "$name"; fi
    done | grep -q .
}

living_with_mark() {
    {
        grep -l "^Max file locks  *[0-9]*  *$1 " /proc/[0-9]*/limits || :
        grep -lF "NODEYARD_STATIC_MARK=$1" /proc/[0-9]*/environ || :
    } 2>/dev/null | cut -d / -f 3 | sort -u | while read -r pid; do
        if grep -qs '^State:[[:space:]]*[^ZX[:space:]]' "/proc/$pid"/task/*/status; then
            echo "$pid"
        fi
    done
}

# Kills each command together with the shell that would report its status. That status would come
# from this kill, and could even be 0 if a script outlives its child for a moment.
end_sessions() {
    for pid in $(living_with_mark "$1"); do
        session=$(sed -n 's/^NSsid:[[:space:]]*\([0-9]*\).*/\1/p' "/proc/$pid/status" 2>/dev/null) || :
        if [ "${session:-0}" -gt 1 ]; then kill -s KILL -- "-$session" 2>/dev/null || :; fi
    done
}

end_processes() {
    for mark; do
        tries=0
        while ! is_shared "$mark" && pids=$(living_with_mark "$mark") && [ -n "$pids" ]; do
            [ $((tries += 1)) -le 100 ] || fail "these processes do not end:" $pids
            kill -s KILL $pids 2>/dev/null || :
            [ "$tries" -le 2 ] || sleep 0.1
        done
    done
}

is_granted_here() {
    for other in "$root"/nodes/*; do
        if grep -qsxF -e "$1" "$other/marks" && is_here "$other"; then return 0; fi
    done
    return 1
}

# Moves the directories of keys that no node has any more into $node, to be removed with it.
take_over_logins() {
    for logins in "$root/logins/$host".*; do
        if [ -d "$logins" ] && [ "${logins%.*}" = "$root/logins/$host" ] &&
            ! is_granted_here "${logins##*.}"; then
            clear_mounts "$logins"
            mkdir -p "$node/logins"
            mv "$logins" "$(mktemp -d "$node/logins/XXXXXX")"
        fi
    done
}

# Succeeds once the holder has no process left, and all of its files are in $node with no mount.
vacate() {
    end_processes "$own_mark" $(grep -sx '[0-9]\{10\}' "$node/ending" || :)
    clear_mounts "$node"
    locked take_over_logins
}

# What cannot be removed, such as a container's root-owned files, is locked away to free the slot.
remove_node() {
    remove_tree "$node" && return 0
    mkdir -p "$root/leftovers"
    aside=$(mktemp -d "$root/leftovers/${node##*/}.XXXXXX")
    mv "$node" "$aside" || { rmdir "$aside"; fail "cannot remove $node"; }
    chmod 0 "$aside"
    echo leftovers
}

clean() {
    node=$root/nodes/$1 own_mark=$2 cleanup=$3
    locked shut_out "$1"
    end_sessions "$own_mark"
    # In a condition, the shell would ignore `set -e`.
    set +e
    (set -e; vacate) 2>/dev/null
    vacated=$?
    set -e
    if [ "$vacated" -ne 0 ]; then
        # The command may be able to remove the obstacle. It gets an empty directory meanwhile,
        # because it might delete files inside a mount.
        empty=$(mktemp -d)
        trap 'rmdir "$empty" 2>/dev/null || :' EXIT
        run_hook cleanup "$cleanup" "$empty"
        vacate
    fi
    run_hook cleanup "$cleanup" "$node"
    # These may be large, so remove them without holding the lock.
    for part in work home tmp run spool logins; do remove_tree "$node/$part" || :; done
    # The marker goes last: while it is there, the slot is taken.
    locked remove_node
}

"$verb" "$@"
