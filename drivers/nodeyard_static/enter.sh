# The way into a node, for Nodeyard's commands and for a lease's keys: sh enter MARK [COMMAND...]

mark=$1
shift
found=$(grep -lsxF -e "$mark" "${0%/*}"/nodes/*/marks)
if [ -z "$found" ]; then
    echo "nodeyard: this node has been released" >&2
    exit 125
fi

# Children inherit both. The limit on file locks, which Linux no longer enforces, also outlasts
# a daemon's clearing its environment. bash calls it -x, and dash -w.
export NODEYARD_STATIC_MARK="$mark"
ulimit -x "$mark" 2>/dev/null || ulimit -w "$mark" 2>/dev/null

# A key that several nodes of this machine have cannot say which of them is meant.
if [ -d "${found%/marks}/work" ]; then
    cd "${found%/marks}/work" || exit 125
fi

[ $# -eq 0 ] || exec "$@"
[ -n "${SSH_ORIGINAL_COMMAND+set}" ] || exec "$SHELL" -l
case $SSH_ORIGINAL_COMMAND in
internal-sftp*)
    for server in /usr/lib/openssh /usr/libexec/openssh /usr/lib/ssh /usr/libexec/ssh; do
        [ ! -x "$server/sftp-server" ] || exec "$server/sftp-server"
    done
    ;;
esac
exec "$SHELL" -c "$SSH_ORIGINAL_COMMAND"
