# Removing a tree in which a holder may have left mounts. It is sent ahead of remote.sh.

# Prints the mount points at or below a path, as escapes for `printf %b`.
# Device numbers could not tell, since a bind mount may have its parent's.
mounts_in() (
    export LC_ALL=C CDPATH=
    cd -P "${1%/*}" || exit
    # The kernel writes these four characters in octal.
    path=$(printf '%s\n' "$PWD/${1##*/}" | sed -e :a -e '$!{N;ba' -e '}' \
        -e 's/\\/\\134/g; s/ /\\040/g; s/\n/\\012/g' -e "s/$(printf '\t')/\\\\011/g") || exit
    table=$(cat /proc/self/mountinfo) || exit
    printf '%s\n' "$table" | while IFS=' ' read -r _ _ _ _ point _; do
        case $point/ in "$path"/*) printf '%s\n' "$point" ;; esac
    done | sed 's/\\/\\0/g'
)

# Detaches a mount, if this user may. The mounted files are not changed.
unmount() {
    # Make it private first, or the mounts below it would also be unmounted at their origin.
    if mount --make-rprivate "$1"; then
        umount -l "$1"
    else
        fusermount3 -uz "$1" || fusermount -uz "$1"
    fi
}

# Succeeds only if nothing is mounted at or below a path any more.
clear_mounts() {
    before=
    while :; do
        mounts=$(mounts_in "$1") || fail "cannot tell what is mounted in $1"
        [ -n "$mounts" ] || return 0
        [ "$mounts" != "$before" ] || fail "something is still mounted on $(printf %b "$mounts")"
        before=$mounts
        # Parents go first, so that nothing is unmounted while it is still tied to its origin.
        printf '%s\n' "$mounts" | LC_ALL=C sort -u | while IFS= read -r point; do
            point=$(printf '%b/' "$point")
            unmount "${point%/}" </dev/null >/dev/null 2>&1 && break
        done || :
    done
}

# Removes a tree without following symbolic links or entering mounts.
remove_tree() {
    [ -d "${1%/*}" ] || return 0
    clear_mounts "$1"
    rm -rf "$1" 2>/dev/null && return 0
    find "$1" -type d ! -perm -700 -exec chmod u+rwx {} \; 2>/dev/null || :
    rm -rf "$1"
}
