# shellcheck shell=bash
# Two images of the same files. The first serves as the pause image too, so it idles until SIGTERM.
# The second names a user and a working directory.

make_image() {
    local root=image/root applet
    mkdir -p $root/{bin,etc,root,tmp}
    chmod 1777 $root/tmp
    cp "$(find "$LAB_TOOLS/deb" -type f -path '*/bin/busybox')" $root/bin/
    for applet in $($root/bin/busybox --list); do
        [[ -e $root/bin/$applet ]] || ln -s busybox "$root/bin/$applet"
    done
    echo root:x:0:0::/root:/bin/sh >$root/etc/passwd
    tar -C $root -cf image/layer.tar .
    cat >image/config.json <<END
{"os": "linux", "architecture": "$(dpkg --print-architecture)",
 "config": {"Env": ["PATH=/bin"],
            "Cmd": ["sh", "-c", "trap 'exit 0' TERM; sleep 2147483647 & wait"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <image/layer.tar | cut -c-64)"]}}
END
    sed 's|"Env"|"User": "1000", "WorkingDir": "/tmp", &|' image/config.json >image/app.json
    cat >image/manifest.json <<END
[{"Config": "config.json", "RepoTags": ["$image"], "Layers": ["layer.tar"]},
 {"Config": "app.json", "RepoTags": ["${image%:*}:app"], "Layers": ["layer.tar"]}]
END
    tar -C image -cf image.tar manifest.json config.json app.json layer.tar
}
