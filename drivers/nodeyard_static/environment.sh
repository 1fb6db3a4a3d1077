# Points programs to the node's own caches, settings and temporary files. HOME is already set.

export TMPDIR="${HOME%/*}/tmp" XDG_RUNTIME_DIR="${HOME%/*}/run"
export XDG_CONFIG_HOME="$HOME/.config" XDG_CACHE_HOME="$HOME/.cache"
export XDG_DATA_HOME="$HOME/.local/share" XDG_STATE_HOME="$HOME/.local/state"
# PAM often sets these too, and some programs prefer them to TMPDIR.
unset TMP TEMP TEMPDIR
