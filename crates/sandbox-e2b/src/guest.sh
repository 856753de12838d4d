# Starts, reaches and stops the guest in an E2B sandbox. Runs as root, with a verb and that verb's arguments.
# Exit code 64 means "not now", as each verb explains.
set -eu
folder=/.outboard
guest=$folder/guest

listening() { grep -q ' @outboard$' /proc/net/unix; }

# Kills the copies of the guest that run in the given mode.
end() {
    for process in /proc/[0-9]*; do
        if [ "$process/exe" -ef $guest ] && grep -qszx "$1" "$process/cmdline"; then
            kill -KILL "${process#/proc/}" 2>/dev/null || true
        fi
    done
}

# The guest is the first process of a namespace, so every command ends with it.
stop() {
    end relay
    end serve
    while listening; do sleep 0.02; done
}

# 64: the guest has to be uploaded first.
boot() {
    boot=$1 digest=$2 size=$3 user=$4 read_only=$5
    shift 5
    stop
    if [ "$(cat $folder/digest 2>/dev/null)" != "$digest" ]; then
        upload=$folder/$digest
        [ -f "$upload" ] && [ "$(wc -c <"$upload")" -eq "$size" ] || exit 64
        chmod 755 $folder "$upload"
        "$upload" version >/dev/null 2>&1 ||
            { echo "this build's guest cannot run on $(uname -m); use a build of Outboard for it" >&2; exit 1; }
        mv "$upload" $guest
        echo "$digest" >$folder/digest
    fi

    entry=$(getent passwd "${user%:*}") || entry="sandbox:x:${user%:*}:${user%:*}:::"
    IFS=: read -r name _ uid gid _ home _ <<END
$entry
END
    case $uid in *[!0-9]*) echo "it has no user '$uid'; set \`user\` to one that it has" >&2; exit 1 ;; esac
    case $user in *:*) gid=$(getent group "${user#*:}" | cut -d: -f3) && gid=${gid:-${user#*:}} ;; esac
    case $home in /root | /home/?*) ;; *) home=/home/sandbox ;; esac
    rm -rf $folder/tmp
    mkdir -p /workspace "$home" $folder/tmp
    chmod 1777 $folder/tmp
    chown "$uid:$gid" /workspace "$home"
    echo "$boot" >$folder/boot

    # shellcheck disable=SC2016 # The inner shell expands these.
    USER=$name LOGNAME=$name setsid unshare --mount --pid --fork --mount-proc sh -ec '
        mount --bind /.outboard/tmp /tmp
        if [ "$1" = true ]; then
            mount --bind /workspace /workspace
            mount --bind "$2" "$2"
            mount -o remount,bind,ro /
        fi
        shift 2
        exec setpriv "$@"' sh "$read_only" "$home" --reuid="$uid" --regid="$gid" "$@" \
        $guest serve --socket @outboard --workspace /workspace --home "$home" </dev/null >$folder/log 2>&1 &
    until listening; do
        kill -0 $! 2>/dev/null || { cat $folder/log >&2; exit 1; }
        sleep 0.01
    done
}

# 64: no guest runs. Otherwise a newline, and then the guest's bytes.
relay() {
    listening || exit 64
    # A relay never learns that its backend has gone, and what it sent since is lost. So it is never used again.
    end relay
    echo
    exec $guest relay --socket @outboard
}

# 64: a boot other than the one named runs, and is spared.
halt() {
    if [ -n "$1" ] && listening && [ "$(cat $folder/boot)" != "$1" ]; then exit 64; fi
    stop
    # A machine that has to resume without its memory has only what reached its disk.
    sync -f /workspace || true
}

"$@"
