#!/bin/sh
# Runs Debian 13 (cgroup v2, systemd, AppArmor, Docker) in an emulated machine, until interrupted.
#
# Usage: run.sh [PORT]        PORT, for SSH on loopback, is 18422 by default.
#
# The machine has no network, sees this repository read-only at its own path, and forgets all changes.
# The first run needs root, and builds the disk in target/vm, or in OUTBOARD_VM_DIR.
set -eu
repository=$(cd "$(dirname "$0")/../.." && pwd)
folder=${OUTBOARD_VM_DIR:-$repository/target/vm}
port=${1:-18422}
mkdir -p "$folder"
cd "$folder"

for program in qemu-system-x86_64 debootstrap ssh-keygen mke2fs; do
  if ! command -v $program >/dev/null; then
    echo "run.sh: $program is missing; install qemu-system-x86, debootstrap, openssh-client and e2fsprogs" >&2
    exit 1
  fi
done

if [ ! -f disk.img ]; then
  packages=systemd,systemd-sysv,udev,dbus,dbus-user-session,libpam-systemd,linux-image-amd64,openssh-server
  packages=$packages,python3,git,curl,ca-certificates,procps,iproute2,docker.io,docker-cli,kmod,apparmor,iptables
  [ -e root/vmlinuz ] || debootstrap --variant=minbase --include=$packages trixie root
  [ -f key ] || ssh-keygen -q -t ed25519 -N '' -C '' -f key
  [ -d root/home/user ] || chroot root useradd --create-home --shell /bin/bash --password '*' user
  install -D -m 644 key.pub root/etc/ssh/authorized_keys
  echo 'AuthorizedKeysFile /etc/ssh/authorized_keys' >root/etc/ssh/sshd_config.d/keys.conf
  printf '[Match]\nName=en*\n[Network]\nDHCP=ipv4\n[Link]\nRequiredForOnline=no\n' >root/etc/systemd/network/wired.network
  chroot root systemctl enable systemd-networkd
  chroot root systemctl mask systemd-networkd-wait-online
  echo vm >root/etc/hostname
  echo '127.0.0.1 localhost vm' >root/etc/hosts
  echo "repository $repository 9p ro,cache=loose,msize=1048576" >root/etc/fstab
  cp -L root/vmlinuz root/initrd.img .
  mke2fs -q -F -t ext4 -d root partial.img 12G
  mv partial.img disk.img
  rm -rf --one-file-system root
fi

cat >ssh_config <<END
Host vm
  HostName 127.0.0.1
  Port $port
  IdentityFile "$PWD/key"
  StrictHostKeyChecking no
  UserKnownHostsFile /dev/null
  LogLevel error
END
echo "In a minute or two: ssh -F $PWD/ssh_config user@vm (or root@vm). It logs to $PWD/console.log"
exec qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 4G -display none -monitor none -serial file:console.log \
  -kernel vmlinuz -initrd initrd.img -append 'root=/dev/vda rw console=ttyS0 mitigations=off' \
  -drive file=disk.img,format=raw,if=virtio,snapshot=on \
  -virtfs "local,path=$repository,mount_tag=repository,security_model=none,readonly=on,multidevs=remap" \
  -nic "user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:$port-:22"
