# What the driver does on a machine: sh -c THIS sh VERB DIRECTORY AUTHORIZED_KEYS ARGUMENT...
#
# DIRECTORY/nodes/NAME/ holds a node's `marker`, its `work` directory, the `host` that it is on
# (machines may share a home), and the `marks` by which its processes are known: its own, and one
# for each key. Every verb is safe to repeat.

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

# Even those with another directory share the keys file. Call this inside `locked`.
lock_keys() {
    mkdir -p "$(dirname "$keys")"
    keys=$(readlink -f "$keys")
    exec 8>>"$keys.nodeyard-lock"
    flock 8
}

is_here() { [ "$(cat "$1/host" 2>/dev/null || echo "$host")" = "$host" ]; }

run_operators_command() {
    [ -n "$2" ] || return 0
    # Not a pipe, which a process that it leaves behind would keep open.
    log=$(mktemp)
    sh -c "$2" >"$log" 2>&1 </dev/null && status=0 || status=$?
    said=$(tail -n 3 "$log")
    rm -f "$log"
    [ "$status" -eq 0 ] || fail "$1 exited with status $status: $said"
}

list_markers() {
    for node in "$root"/nodes/*; do
        if [ -d "$node" ] && is_here "$node"; then
            printf '%s\n' "$(cat "$node/marker" 2>/dev/null)"
        fi
    done
}

check_health() {
    [ -r /proc/self/limits ] || fail "it does not run Linux"
    command -v flock >/dev/null || fail "it lacks the program flock"
    run_operators_command "its health check" "$1"
}

survey() {
    [ ! -d "$root/nodes" ] || locked list_markers
    check_health "$1"
}

take_slot() {
    name=$1 marker=$2 mark=$3 slots=$4 enter=$5
    if [ ! -d "$root/nodes/$name" ]; then
        [ "$(list_markers | wc -l)" -lt "$slots" ] || fail "all of its slots are taken"
        printf '%s' "$enter" >"$root/enter.new"
        mv "$root/enter.new" "$root/enter"
        rm -rf "$root/draft"
        mkdir -p "$root/draft/work"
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
    mkdir -p "$node" # its holder may have removed it
    rm -f "$node/marks"
    [ -e "$keys" ] || return 0
    lock_keys
    lines=$(granted)
    own=$(printf '%s\n' "$lines" | sed -n "s|^[^ ]* \([0-9]*\) $1\$|\1|p")
    [ -n "$own" ] || return 0
    printf '%s\n' "$own" >>"$node/ending"
    # A whole new file takes the place of the old, so that no failure can lock anyone out.
    draft=$(mktemp "$keys.XXXXXX")
    cp -p "$keys" "$draft" && sed "/ nodeyard:$1\$/d" "$keys" >"$draft" && mv "$draft" "$keys" ||
        { rm -f "$draft"; fail "cannot rewrite $keys"; }
}

# A key that another node on this machine has too may be at work for that one.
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

remove_tree() {
    rm -rf "$1" 2>/dev/null && return 0
    find "$1" -type d ! -perm -700 -exec chmod u+rwx {} \; 2>/dev/null || :
    rm -rf "$1"
}

clean() {
    node=$root/nodes/$1 own_mark=$2 cleanup=$3
    locked shut_out "$1"
    end_processes "$own_mark" $(grep -sx '[0-9]\{10\}' "$node/ending" || :)
    run_operators_command "the cleanup command" "$cleanup"
    remove_tree "$node/work"
    # The marker goes last: while it is there, the slot is taken.
    locked remove_tree "$node"
}

"$verb" "$@"
