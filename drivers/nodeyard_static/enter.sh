# Enters a node, for a command or a login with a lease key: sh enter MARK [COMMAND...]

mark=$1 count=0 own_home=
shift
command=${1+given}
case $0 in /*) root=${0%/*} ;; *) root=$PWD/${0%/*} ;; esac

refuse() {
    echo "nodeyard: $1" >&2
    # A command that never began must get no exit status, so kill the shell that would report one.
    [ -z "$command" ] || [ -z "${NODEYARD_EXPORTS+set}" ] || kill -s KILL 0
    exit 125
}

# Makes the holder's home from the operator's `skel`. Several logins may begin at once.
make_home() (
    umask 077
    mkdir -p "$1" && cd "$1" && mkdir -p work tmp run && exec 9>>lock && flock 9 || exit
    [ ! -d home ] || exit 0
    mkdir -p home.new || exit
    [ ! -d "$root/skel" ] || cp -RPpf "$root/skel/." home.new || exit
    [ -e home.new/.profile ] || [ -L home.new/.profile ] || cp "$root/profile" home.new/.profile
    chmod 700 home.new && mv home.new home
)

# Mark this process in two ways that children inherit. The limit on file locks, which Linux no
# longer enforces, survives a daemon that clears its environment (bash calls it -x, and dash -w).
# Both are set first, so that a clean-up either finds this process or has already locked it out.
export NODEYARD_STATIC_MARK="$mark"
ulimit -x "$mark" 2>/dev/null || ulimit -w "$mark" 2>/dev/null

host=$(cat /etc/machine-id 2>/dev/null) && [ -n "$host" ] || host=$(uname -n)
for each in "$root"/nodes/*; do
    if grep -qsxF -e "$mark" "$each/marks" && grep -qsxF -e "$host" "$each/host"; then
        place=$each count=$((count + 1))
        [ ! -e "$each/own-home" ] || own_home=yes
    fi
done
[ "$count" -gt 0 ] || refuse "this node has been released, or is on another machine"

# A key that several nodes on this machine share identifies none, so it gets its own directory.
[ "$count" -eq 1 ] || place=$root/logins/$host.$mark

# A node made by release 0.1.0 has no `own-home` file, and keeps using the login's home.
if [ -n "$own_home" ]; then
    [ -d "$place/home" ] && [ -d "$place/tmp" ] || make_home "$place" ||
        refuse "cannot make the node's home directory"
    [ -z "$DISPLAY" ] || export XAUTHORITY="${XAUTHORITY:-$HOME/.Xauthority}"
    export NODEYARD_LOGIN_HOME="$HOME" NODEYARD_STATIC_BIN="$root/bin"
    export HOME="$place/home"
    . "$root/environment"
    # OpenSSH and Java read the home from the passwd entry, so point them to the node's home.
    export PATH="$NODEYARD_STATIC_BIN:$PATH" GRADLE_USER_HOME="${GRADLE_USER_HOME:-$HOME/.gradle}"
    case $HOME in
    *[[:space:]]*) ;; # Maven splits its options at each space
    *) export MAVEN_OPTS="-Duser.home=$HOME${MAVEN_OPTS:+ $MAVEN_OPTS}" ;;
    esac
fi
if [ "$count" -eq 1 ] || [ -n "$own_home" ]; then
    mkdir -p "$place/work" && cd "$place/work" || refuse "cannot enter the node's directory"
fi

if [ $# -gt 0 ]; then
    # Set the command's variables last, so that its own PATH cannot break the steps above.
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
# Ansible asks for `~USER` to learn where `~` is, and a shell would name the login's shared home.
*" -c 'echo ~$LOGNAME'" | *" -c 'echo ~$LOGNAME && sleep 0'") exec printf '%s\n' "$HOME" ;;
esac
exec "$SHELL" -c "$SSH_ORIGINAL_COMMAND"
