# A node's login shells read the machine's own profile, which expects the login's own home.

nodeyard_home=$HOME HOME=$NODEYARD_LOGIN_HOME
for nodeyard_profile in ${BASH:+.bash_profile .bash_login} .profile; do
    if [ -r "$HOME/$nodeyard_profile" ]; then
        . "$HOME/$nodeyard_profile"
        break
    fi
done
# That profile may have pointed these at places that all holders share.
HOME=$nodeyard_home PATH=$NODEYARD_STATIC_BIN:$PATH
. "${NODEYARD_STATIC_BIN%/*}/environment"
unset nodeyard_home nodeyard_profile
if [ -n "${BASH-}" ] && [ -r "$HOME/.bashrc" ]; then . "$HOME/.bashrc"; fi
