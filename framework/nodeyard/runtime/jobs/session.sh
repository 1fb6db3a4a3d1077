# The functions that the server calls in a shell on the node, to start a job and to follow it.
# supervisor.sh describes the job's directory. Each call ends with the mark `done`.
# The server has set `token`, which is new for each session.

say() { printf '\001%s %s\n' "$token" "$*"; }

boot=
[ ! -r /proc/sys/kernel/random/boot_id ] || read -r boot </proc/sys/kernel/random/boot_id
watcher=
trap '[ -z "$watcher" ] || [ -e "$dir/over.$token" ] || [ ! -d "$dir" ] || kill "$watcher"' EXIT

delete() { [ ! -e "$1" ] || rm -f "$@"; }

# prepare NAME PARENT...
prepare() {
    name=.nodeyard-job-$1
    shift
    for program in cat dd head mkdir mkfifo mv rm wc; do
        command -v "$program" >/dev/null || { say done unable "it lacks the program $program"; return; }
    done
    if ! command -v setsid >/dev/null && [ -z "$BASH_VERSION" ]; then
        say done unable "it lacks the program setsid"
        return
    fi
    [ $# -gt 0 ] || set -- "${TMPDIR:-/tmp}" /tmp /var/tmp /dev/shm
    for parent; do
        if [ -d "$parent/$name" ]; then set -- "$parent" && break; fi
    done
    for parent; do
        case $parent in /*) dir=$parent/$name ;; *) dir=$PWD/$parent/$name ;; esac
        if (
            umask 077
            mkdir -p "$dir" && cd "$dir" && echo >"boot.$boot" || exit
            [ -p control ] || mkfifo alive input room1 room2 control || [ -p control ]
        ) 2>/dev/null; then
            say done ready "$dir"
            return
        fi
    done
    say done unable "no file can be written in $*"
}

# Takes the job over from any earlier session, and goes back to the oldest output that is left.
enter() {
    dir=$1 segment1=-1 segment2=-1 received=0
    [ -p "$dir/control" ] || { say done gone; return; }
    # In this order, an earlier session either has added its input by now, or can no longer do so.
    delete "$dir"/owner.*
    delete "$dir"/draft.*
    delete "$dir"/stamp.*
    true >"$dir/owner.$token"
    if [ ! -e "$dir/claimed" ]; then
        # After a power cut, the claim of a job that did start may be missing.
        if [ -e "$dir/boot.$boot" ]; then say done unclaimed; else say done gone; fi
        return
    fi
    for piece in "$dir"/in.*; do
        if [ -e "$piece" ] && [ "${piece##*.}" -gt "$received" ]; then received=${piece##*.}; fi
    done
    echo 1<>"$dir/input"
    [ -n "$watcher" ] || watch
    say done claimed "$received"
}

# Tells the server when the supervisor has ended. Opening `alive` twice keeps this from blocking.
watch() {
    (
        exec 7<>"$dir/alive" 8<"$dir/alive" 7>&-
        read -r _ <&8
        true >"$dir/over.$token"
        say over >&2
    ) </dev/null >/dev/null &
    watcher=$!
}

# start SUPERVISOR COMMAND ARGUMENT...
start() {
    printf '%s' "$1" >"$dir/supervisor.$token" && printf '%s' "$2" >"$dir/command.$token" || exit
    shift 2
    set -- sh "$dir/supervisor.$token" "$dir" "$dir/command.$token" "$@"
    # The second setsid forks. With `&` instead, the job would inherit an ignored SIGINT.
    if command -v setsid >/dev/null; then
        said=$(exec setsid setsid "$@" </dev/null 2>&1)
    else
        said=$(set -m; "$@" </dev/null 2>&1 &)
    fi
    if [ -e "$dir/claimed" ]; then enter "$dir"; else say done unable "$said"; fi
}

# Sends what has been added to a stream since the last call: send STREAM DESCRIPTOR
send() {
    while :; do
        eval "current=\$segment$1"
        # Look for the next segment first. If there is one, the current one is complete.
        next=
        for segment in "$dir/$1".*; do
            offset=${segment##*.}
            if [ -e "$segment" ] && [ "$offset" -gt "$current" ]; then
                if [ -z "$next" ] || [ "$offset" -lt "$next" ]; then next=$offset; fi
            fi
        done
        if [ "$current" -ge 0 ] && [ -s "$dir/$1.$current" ]; then
            say data "$1"
            cat <&"$2" || exit
        fi
        [ -n "$next" ] || return 0
        eval "exec $2<\"\$dir/$1.$next\"; segment$1=$next"
        say segment "$1" "$next"
    done
}

is_unchanged() {
    for segment in "$dir"/1.* "$dir"/2.*; do
        [ "$dir/stamp.$token" -nt "$segment" ] || return 1
    done
}

# poll quick|thorough SEGMENT_TO_REMOVE...
# A quick poll trusts the files' times, so that following a silent job starts no process.
poll() {
    how=$1
    shift
    [ -e "$dir/owner.$token" ] || exit
    [ $# -eq 0 ] || (cd "$dir" && exec rm -f "$@")
    for stream in 1 2; do
        [ ! -e "$dir/full$stream" ] || echo 1<>"$dir/room$stream"
    done
    if [ "$how" = thorough ] || ! is_unchanged; then
        true >"$dir/stamp.$token"
        # The stream that was written last goes last.
        if [ "$dir/1.$segment1" -nt "$dir/2.$segment2" ]; then
            send 2 6 && send 1 5
        else
            send 1 5 && send 2 6
        fi
    fi
    set --
    for file in "$dir"/status.* "$dir/stopped" "$dir/damaged"; do
        [ ! -e "$file" ] || set -- "$@" "${file##*/}"
    done
    for file in "$dir"/status.*; do
        if [ -s "$file" ] && [ -e "$dir/boot.$boot" ] && read -r ended _ <"$file"; then
            read -r now _ </proc/uptime && set -- "$@" "uptimes:$ended:$now"
        fi
    done
    for piece in "$dir"/in.*; do
        [ ! -s "$piece" ] || set -- "$@" unread
    done
    say done "$@"
}

# Stores the input from byte START to byte END, which follows the mark `send`.
# Any failure ends the shell, which must never read that input as a script.
store() {
    draft=$dir/draft.$token
    say done send
    head -c $(($2 - $1)) >"$draft" && size=$(wc -c <"$draft") && [ $((size)) -eq $(($2 - $1)) ] &&
        [ -e "$dir/owner.$token" ] && mv "$draft" "$dir/in.$1.$2" || exit
    echo 1<>"$dir/input"
    say done
}

end_input() {
    true >"$dir/eof.$1" || exit
    echo 1<>"$dir/input"
    say done
}

# Kills the job if it still runs, and removes its directory.
remove() {
    dir=$1
    if [ -p "$dir/control" ]; then
        echo stop KILL 1<>"$dir/control"
        # Once the directory has moved, the supervisor can add nothing to it.
        mv "$dir" "$dir.old" || exit
        for stream in 1 2; do echo 1<>"$dir.old/room$stream"; done
    fi
    rm -rf "$dir.old" "$dir"
    say done
}
