# What the driver does on a machine: sh -c THIS sh VERB DIRECTORY AUTHORIZED_KEYS ARGUMENT...
#
# DIRECTORY/nodes/NAME/ holds a node's `marker`, its `work` directory, and the `marks` by which
# its processes are known: its own, and one for each key. Every verb is safe to repeat.

set -eu
verb=$1 root=$2 keys=$3
shift 3

fail() { printf '%s\n' "$*" >&2; exit 1; }

# Other nodes, and other installations, share the directory and the keys file.
locked() (
    umask 077
    mkdir -p "$root/nodes"
    exec 9>>"$root/lock"
    flock 9
    "$@"
)

run_operators_command() {
    [ -n "$2" ] || return 0
    said=$(sh -c "$2" 2>&1 </dev/null) ||
        fail "$1 exited with status $?: $(printf '%s' "$said" | tail -n 3)"
}

list_markers() {
    for node in "$root"/nodes/*; do
        [ ! -d "$node" ] || printf '%s\n' "$(cat "$node/marker" 2>/dev/null)"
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
    mkdir -p "$(dirname "$keys")"
    touch "$keys"
    [ -z "$(tail -c 1 "$keys")" ] || echo >>"$keys"
    while [ $# -gt 0 ]; do
        line="command=\"exec sh $root/enter $1\" $2 nodeyard:$name"
        grep -qxF -e "$1" "$marks" || printf '%s\n' "$1" >>"$marks"
        grep -qxF -e "$line" "$keys" || printf '%s\n' "$line" >>"$keys"
        shift 2
    done
}

grant() { locked add_keys "$@"; }

shut_out() {
    node=$root/nodes/$1
    [ ! -f "$node/marks" ] || mv "$node/marks" "$node/ending"
    [ -e "$keys" ] || return 0
    grep -q " nodeyard:$1\$" "$keys" || { [ $? -eq 1 ] && return 0; fail "cannot read $keys"; }
    # A whole new file takes the place of the old, so that no failure can lock anyone out.
    file=$(readlink -f "$keys")
    cp -p "$file" "$file.nodeyard"
    sed "/ nodeyard:$1\$/d" "$file" >"$file.nodeyard"
    mv "$file.nodeyard" "$file"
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
        # A key that another node has too may be at work for that one.
        if grep -qsxF -e "$mark" "$root"/nodes/*/marks; then continue; fi
        tries=0
        while pids=$(living_with_mark "$mark") && [ -n "$pids" ]; do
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
    name=$1 own_mark=$2 cleanup=$3
    locked shut_out "$name"
    end_processes "$own_mark" $(grep -sx '[0-9]\{10\}' "$root/nodes/$name/ending" || :)
    run_operators_command "the cleanup command" "$cleanup"
    remove_tree "$root/nodes/$name/work"
    # The marker goes last: while it is there, the slot is taken.
    locked remove_tree "$root/nodes/$name"
}

"$verb" "$@"
