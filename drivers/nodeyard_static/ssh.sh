#!/bin/sh
# Wraps ssh, scp and sftp on a node's PATH. They look for ~/.ssh in the home of the passwd entry,
# which all holders share, so this gives them a config that points to the one in $HOME.

later=$PATH:
later=${later##*"${0%/*}":}
program=$(PATH=${later%:} && command -v "${0##*/}") || { echo "${0##*/}: not found" >&2; exit 127; }

settings() {
    if [ -r "$HOME/.ssh/config" ]; then
        home=$(printf '%s\n' "$HOME" | sed 's/[\\|&]/\\&/g')
        sed -E -e "s|([[:space:]=]\")~/|\1$home/|g" \
            -e "s|([[:space:]=])~/([^[:space:]]*)|\1\"$home/\2\"|g" \
            -e "s|^([[:space:]]*[Ii]nclude[[:space:]=]+)([^/\"[:space:]=][^[:space:]]*)|\1\"$home/.ssh/\2\"|" \
            "$HOME/.ssh/config"
    fi
    printf '\nMatch all\nInclude /etc/ssh/ssh_config\n'
    printf 'UserKnownHostsFile "%s"\n' "$HOME/.ssh/known_hosts"
    # Unless one is named, ssh falls back on the keys in the shared home.
    printf 'IdentityFile "%s"\n' "$HOME/.ssh/id_ed25519"
    for key in id_rsa id_ecdsa id_ecdsa_sk id_ed25519_sk; do
        [ ! -e "$HOME/.ssh/$key" ] || printf 'IdentityFile "%s"\n' "$HOME/.ssh/$key"
    done
}

# Several may run at once, so each puts a whole file in place.
config=$HOME/.nodeyard-ssh-config
if (umask 077 && mkdir -p "$HOME/.ssh" && settings >"$config.$$" && mv "$config.$$" "$config"); then
    set -- -F "$config" "$@" # an -F among the arguments comes later, and wins
fi 2>/dev/null
exec "$program" "$@"
