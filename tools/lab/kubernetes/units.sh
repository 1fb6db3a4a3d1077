# shellcheck shell=bash
# Starting and stopping units. A unit is a PID namespace. Its pid file also holds the start time,
# so that a recycled pid is never taken for ours.

birth() { awk '$3 != "Z" { print $22 }' "/proc/$1/stat" 2>/dev/null; }

pid_of() { # UNIT
    local pid born
    read -r pid born 2>/dev/null <"$state/$1.pid" &&
        [[ -n $born && $(birth "$pid") == "$born" ]] && echo "$pid"
}

gone() { ! pid_of "$1"; }

units() {
    find "$state" -maxdepth 1 -name '*.pid' -printf '%f\n' 2>/dev/null | sed 's/\.pid$//' | sort
}

start_unit() { # UNIT COMMAND...
    env -i -C "$state" PATH="$PATH" LAB_DIR="$LAB_DIR" LAB_TOOLS="$LAB_TOOLS" \
        LAB_PORT="$LAB_PORT" LAB_APISERVER_FLAGS="$LAB_APISERVER_FLAGS" \
        setsid unshare --pid --fork --kill-child --mount-proc "${@:2}" \
        </dev/null &>>"$state/log/$1.log" &
    echo "$! $(birth $!)" >"$state/$1.pid"
}

stop_unit() { # UNIT
    local pid cgroup
    if pid=$(pid_of "$1"); then
        # unshare exits once its child has, and that only after the whole namespace.
        kill -KILL "$(pgrep -P "$pid" || echo "$pid")" || true
        await "$1 to stop" gone "$1"
    fi
    if [[ -f $state/$1.cgroups ]]; then
        while read -r cgroup; do
            [[ ! -d $cgroup ]] || await "removal of $cgroup" find "$cgroup" -type d -delete
        done <"$state/$1.cgroups"
    fi
    rm -f "$state/$1".{pid,cgroups}
}
