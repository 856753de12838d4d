# The first process of a stand-in E2B sandbox. It builds a root in memory that shows the host's programs and nothing
# else of the host, then reaps orphans until its input closes.
set -e
mount -t tmpfs -o mode=755 disk /tmp
cd /tmp
mkdir -p dev/pts dev/shm etc home/user old proc root run tmp var/tmp
chmod 1777 dev/shm tmp var/tmp
for folder in bin sbin lib lib32 lib64 usr etc/alternatives etc/ssl; do
    if [ -L "/$folder" ]; then
        cp -P "/$folder" "$folder"
    elif [ -d "/$folder" ]; then
        mkdir "$folder"
        mount --rbind -o ro "/$folder" "$folder"
    fi
done
for device in full null random tty urandom zero; do
    : >"dev/$device"
    mount --bind "/dev/$device" "dev/$device"
done
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
printf '%s\n' root:x:0:0::/root:/bin/bash user:x:1000:1000::/home/user:/bin/bash \
    nobody:x:65534:65534::/nonexistent:/bin/false >etc/passwd
printf '%s\n' root:x:0: user:x:1000: nogroup:x:65534: >etc/group
echo '127.0.0.1 localhost' >etc/hosts
if [ "$1" = one-user ]; then
    # With one id there is no owner to change, and becoming another user is taking another view of that id.
    mkdir -p opt/one-user
    ln -s /bin/true opt/one-user/chown
    cat >opt/one-user/setpriv <<'END'
#!/bin/sh
user=${1#--reuid=} group=${2#--regid=}
shift 3
exec unshare --map-user="$user" --map-group="$group" --keep-caps /usr/bin/setpriv "$@"
END
    chmod +x opt/one-user/setpriv
else
    chown 1000:1000 home/user
fi
mount -t proc proc proc
ip link set lo up
pivot_root . old
umount -l /old
rmdir /old
cd /
echo ready
set +e
read -r _
