# Runs one job on its node, detached from the server's session:
#     sh THIS DIRECTORY COMMAND_FILE TOKEN SPOOL_BYTES
#
# The job's directory holds:
#     claimed           It is created once, by the supervisor that runs the command.
#     1.OFFSET 2.OFFSET Segments of stdout and stderr, which the server removes once delivered.
#     in.START.END      Pieces of the input. `eof.END` marks its end.
#     status.N          The exit status. It is a name, so that a full disk can still take it. The
#                       file holds the node's uptime at the command's end, if that is known.
#     stopped           The server stopped the command before it ended by itself.
#     damaged           Some input or output was lost, as when the disk was full.
#     full1 full2       The job waits until the server removes segments, and writes to room1 or room2.
#     alive             A FIFO that is open for as long as more output can come.
#     control input     FIFOs for signals, and for the news that there is more input.

dir=$1 command_file=$2 token=$3 spool_bytes=$4
trap : PIPE
exec 7<>"$dir/alive" 8<>"$dir/control" 9<>"$dir/input"
(set -C && true >"$dir/claimed") || exit
# The session waits for its end of stdout to be closed.
exec >/dev/null 2>&1

pass_signals() {
    pid= waiting=
    while read -r order argument; do
        case $order in
        end) return ;;
        pid) pid=$argument ;;
        signal) waiting="$waiting $argument" ;;
        stop) waiting="$waiting $argument" && true >"$dir/stopped" ;;
        esac
        # A signal can arrive before the command has a process.
        for signal in ${pid:+$waiting}; do
            kill "-$signal" "-$pid"
            waiting=
        done
    done
}

feed() {
    offset=0 previous=
    while read -r order && [ "$order" != end ]; do
        set -- "$dir/in.$offset".*
        if [ -e "$1" ]; then
            # 141 is SIGPIPE: the command does not read its input.
            cat "$1" || case $? in 1 | 141) ;; *) true >"$dir/damaged" ;; esac
            # The newest piece stays, emptied, so that its name says how much has arrived.
            true >"$1"
            [ -z "$previous" ] || rm -f "$previous"
            offset=${1##*.} previous=$1
        elif [ -e "$dir/eof.$offset" ]; then
            return
        fi
    done
}

# The command gets a process group of its own, so that its signals do not reach this script.
run() {
    if command -v setsid >/dev/null; then
        (exec setsid sh -c '. "$1"' nodeyard "$command_file" 2>&3 3>&- 7>&- 9>&-)
    else
        (set -m; sh -c '. "$1"' nodeyard "$command_file" <&0 2>&3 3>&- 7>&- 9>&- & wait $!)
    fi
    status=$?
    echo end >&8
    echo end >&9
    true >"$dir/status.$status"
    read -r uptime _ </proc/uptime && echo "$uptime" >"$dir/status.$status"
    # These marks end the output even if a leftover child keeps it open.
    printf '\001%s %s\n' "$token" "$status"
    printf '\001%s %s\n' "$token" "$status" >&3
}

is_full() {
    for segment in "$dir/$1".*; do
        if [ -e "$segment" ] && [ $((offset - ${segment##*.})) -ge "$spool_bytes" ]; then return 0; fi
    done
    return 1
}

# dd writes whatever it reads at once, and reads no more than it writes. One run makes 768 reads, so
# a segment has between 4 and 16 MiB.
spool() {
    offset=0
    while [ -p "$dir/control" ]; do
        segment=$dir/$1.$offset
        if report=$(LC_ALL=C dd bs=16384 count=768 2>&1 >>"$segment"); then
            # The report has "WHOLE+PARTIAL records in", perhaps after a warning.
            reads=${report%% records in*}
            [ $((${reads##*[!0-9+]})) -ge 768 ] || return
        else
            true >"$dir/damaged"
            # Drop more output, or else a segment that cannot be opened would block the job.
            report=$(LC_ALL=C dd bs=65536 count=1 2>&1 >/dev/null) || return
            [ "${report%% *}" != 0+0 ] || return
        fi
        size=$(wc -c <"$segment") && [ $((size)) -ge 4194304 ] || continue
        offset=$((offset + size))
        if is_full "$1"; then
            true >"$dir/full$1"
            while is_full "$1"; do read -r _ <>"$dir/room$1" || break; done
            rm -f "$dir/full$1"
        fi
    done
}

pass_signals <&8 7>&- &
{ exec 7>&- && feed <&9; } | { run | spool 1 >/dev/null 3>&-; } 3>&1 | spool 2
