# The way into a node, for Nodeyard's commands and for a lease's keys: sh enter MARK [COMMAND...]

mark=$1 count=0
shift
host=$(cat /etc/machine-id 2>/dev/null) && [ -n "$host" ] || host=$(uname -n)
for each in "${0%/*}"/nodes/*; do
    if grep -qsxF -e "$mark" "$each/marks" && grep -qsxF -e "$host" "$each/host"; then
        node=$each count=$((count + 1))
    fi
done
if [ "$count" -eq 0 ]; then
    echo "nodeyard: this node has been released, or is on another machine" >&2
    exit 125
fi

# Children inherit both. The limit on file locks, which Linux no longer enforces, also outlasts
# a daemon's clearing its environment. bash calls it -x, and dash -w.
export NODEYARD_STATIC_MARK="$mark"
ulimit -x "$mark" 2>/dev/null || ulimit -w "$mark" 2>/dev/null

# A key that several nodes of this machine have cannot say which of them is meant.
if [ "$count" -eq 1 ]; then
    mkdir -p "$node/work" && cd "$node/work" || exit 125
fi

if [ $# -gt 0 ]; then
    # Only now, so that a command's own PATH cannot break the steps above.
    eval "unset NODEYARD_EXPORTS; $NODEYARD_EXPORTS"
    exec "$@"
fi
[ -n "${SSH_ORIGINAL_COMMAND+set}" ] || exec "$SHELL" -l
case $SSH_ORIGINAL_COMMAND in
internal-sftp*)
    for server in /usr/lib/openssh /usr/libexec/openssh /usr/lib/ssh /usr/libexec/ssh; do
        [ ! -x "$server/sftp-server" ] || exec "$server/sftp-server"
    done
    ;;
esac
exec "$SHELL" -c "$SSH_ORIGINAL_COMMAND"
