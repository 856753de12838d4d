#!/usr/bin/env bash
# A real one-node Kubernetes for tests, in namespaces and cgroups of its own, with no outside network.
#   cluster.sh run STATE [NAME=ROOTFS.tar ...]   runs until a signal, and writes STATE/kubeconfig once it is ready;
#                                                images become localhost/NAME:test
#   cluster.sh clear STATE                       ends whatever a killed run has left; keeps only STATE/log
# Needs root, cgroup v1, and on PATH: etcd, kube-{apiserver,controller-manager,scheduler}, kubelet, kubectl,
# containerd, ctr, runc, socat, ip, openssl and a static busybox. CNI_PATH names the folder of the CNI plugins.
# Keep STATE and the images out of /run, /var/lib and /var/log: the cluster has its own.
set -euo pipefail
self=$(realpath "$0") action=${1:?run or clear} state=$(realpath -m "${2:?state folder}")
shift 2
spare_volumes=100

die() { echo "$*" >&2; exit 1; }
start() { "$@" &>"$state/log/$1.log" & }
retry() { for _ in {1..600}; do "$@" &>/dev/null && return; sleep .3; done; "$@"; }
map_ids() { echo 0 0 65536 >"/proc/$1/uid_map" && echo 0 0 65536 >"/proc/$1/gid_map"; }
is_untainted() { [[ $(kubectl get node localhost -o 'jsonpath={.kind}{.spec.taints}') == Node ]]; }
hierarchies() { grep -v '^0:' /proc/self/cgroup | cut -d: -f2-; }

access() { # port
  cat <<END
---
{apiVersion: v1, kind: Config, current-context: test,
 clusters: [{name: test, cluster: {server: "https://127.0.0.1:$1", certificate-authority: "$state/data/apiserver.crt"}}],
 users: [{name: test, user: {token: "$token"}}], contexts: [{name: test, context: {cluster: test, user: test}}]}
END
}

image() { # name, root file system as an uncompressed tar
  printf '{"os":"linux","architecture":"%s","config":{"Cmd":["/bin/sleep","infinity"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(uname -m | sed 's/x86_64/amd64/;s/aarch64/arm64/')" "$(openssl dgst -sha256 -r "$2" | cut -c-64)" >config.json
  echo "[{\"Config\":\"config.json\",\"RepoTags\":[\"localhost/$1:test\"],\"Layers\":[\"layer.tar\"]}]" >manifest.json
  ln -sf "$2" layer.tar
  tar ch manifest.json config.json layer.tar | ctr -n k8s.io images import -
}

# There is no provisioner, so each claim uses up one local volume. Unlike hostPath, these honour fsGroup.
restock_volumes() {
  local listed spare used folder
  listed=$(kubectl get pv -o jsonpath='{range .items[*]}{.metadata.name} {.status.phase}{"\n"}{end}') || return
  spare=$(grep -cE 'Available|Pending' <<<"$listed") || true
  if ((spare < spare_volumes * 3 / 4)); then
    for ((; spare < spare_volumes; spare++)); do
      folder=/var/lib/volumes/v$((++volumes_made))
      mkdir -p "$folder"
      echo "---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: ${folder##*/}}, spec: {storageClassName: local, capacity: {storage: 100Gi},
 accessModes: [ReadWriteOnce], local: {path: $folder},
 nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/os, operator: Exists}]}]}}}}"
    done >volumes.yaml
    kubectl create --validate=false -f volumes.yaml >/dev/null || return
  fi
  mapfile -t used < <(sed -n 's/ Released$//p' <<<"$listed")
  if ((${#used[@]} > 20)); then
    kubectl delete pv --wait=false "${used[@]}" >/dev/null && rm -rf "${used[@]/#//var/lib/volumes/}"
  fi
}

case $action in
run)
  [[ $EUID == 0 && -d /sys/fs/cgroup/pids ]] || die "needs root and cgroup v1"
  [[ ! -e $state/data ]] || die "$state is in use: run clear first"
  images=()
  for i; do images+=("${i%%=*}=$(realpath -e "${i#*=}")"); done
  mkdir -p "$state/log"; mkdir -m 700 "$state/data"; touch "$state/data/cgroups"
  trap 'disown -a; "$self" clear "$state"' EXIT # or bash reports the kill
  while IFS=: read -r name path; do # below the caller's cgroups, so its limits still hold
    group=$(mktemp -dp "/sys/fs/cgroup/${name#name=}$path" cluster.XXXXXX)
    echo "$group" >>"$state/data/cgroups"
    if [[ $name == cpuset ]]; then for f in cpus mems; do cat "$group/../cpuset.$f" >"$group/cpuset.$f"; done; fi
  done < <(hierarchies)
  (
    while read -r group; do echo "$BASHPID" >"$group/cgroup.procs"; done <"$state/data/cgroups"
    exec env -i PATH="$PATH" CNI_PATH="${CNI_PATH:-/usr/lib/cni}" \
      setpriv --pdeathsig KILL unshare --pid --kill-child --mount-proc --cgroup "$self" _outer "$state" "${images[@]}"
  ) </dev/null &>"$state/log/cluster.log" &
  wait $!
  ;;
clear)
  rm -f "$state/kubeconfig"
  [[ -e $state/data/cgroups ]] || exec rm -rf "$state/data"
  while read -r group; do
    [[ -d $group ]] || continue
    grep -rh --include=cgroup.procs . "$group" | xargs -r kill -9 2>/dev/null || true
    retry find "$group" -type d -delete
  done <"$state/data/cgroups"
  rm -rf "$state/data"
  ;;
_outer) # PID 1: when it ends, so does every process and mount of the cluster.
  [[ $$ == 1 ]] || die "internal step"
  cd "$state/data"; mkdir -p lib cni root/bin bare
  mount -t tmpfs none /run # hides the machine's own containerd
  mount --bind lib /var/lib; mount --bind ../log /var/log
  umount -R /sys/fs/cgroup; mount -t tmpfs none /sys/fs/cgroup
  while IFS=: read -r name _; do
    mount --mkdir -t cgroup -o "$name" cgroup "/sys/fs/cgroup/${name#name=}"
  done < <(hierarchies)
  # The only way in. Its log names the port that the system gave it.
  socat -d -d TCP-LISTEN:0,bind=127.0.0.1,backlog=256,fork,nodelay UNIX-CONNECT:api.sock 2>../log/entrance.log &
  # The kubelet puts up with a read-only /proc/sys only in a user namespace.
  unshare --user sh -c 'until grep -q . /proc/self/gid_map; do sleep .1; done; exec "$@"' - \
    unshare --net --pid --fork --mount-proc --uts --ipc "$self" _node "$state" "$@" &
  retry map_ids $!
  wait -n
  ;;
_node)
  [[ $$ == 1 ]] || die "internal step"
  mount --bind -o ro /proc/sys /proc/sys # or the kubelet sets kernel.panic and more for the whole machine
  ip link set lo up; ip address add 10.87.0.1/32 dev lo
  export HOME=$PWD KUBECONFIG=$PWD/kubeconfig
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >tokens.csv
  access 6443 >kubeconfig
  openssl genrsa -out accounts.key 2048
  echo '{"cniVersion":"0.4.0","name":"pods","type":"bridge","ipam":{"type":"host-local","subnet":"10.88.0.0/16"}}' >cni/pods.conf
  cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:test"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "$CNI_PATH", conf_dir = "$PWD/cni" }
END
  cat >kubelet.yaml <<END
---
{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, featureGates: {KubeletInUserNamespace: true},
 address: 127.0.0.1, authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}, authorization: {mode: AlwaysAllow},
 failCgroupV1: false, failSwapOn: false, oomScoreAdj: 0, makeIPTablesUtilChains: false, resolvConf: "", podPidsLimit: 1024,
 volumePluginDir: /var/lib/plugins, imageGCHighThresholdPercent: 100, evictionHard: {memory.available: 100Mi},
 maxPods: 250}
END
  start socat UNIX-LISTEN:api.sock,backlog=256,fork TCP:127.0.0.1:6443,nodelay
  start containerd --config containerd.toml
  start etcd --data-dir /run/etcd # in memory, so that a busy disk holds nothing up
  # No watch cache: with etcd 3.4 it falls behind.
  start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=. --watch-cache=false --bind-address=127.0.0.1 --advertise-address=10.87.0.1 \
    --token-auth-file=tokens.csv --authorization-mode=RBAC --kubelet-preferred-address-types=Hostname \
    --service-account-{key,signing-key}-file=accounts.key --service-account-issuer=test --service-cluster-ip-range=10.89.0.0/24
  cp "$(command -v busybox)" root/bin/; busybox --list | grep -vx busybox | xargs -I{} ln -s busybox root/bin/{}
  tar cf busybox.tar -C root .
  cp root/bin/busybox bare/; tar cf bare.tar -C bare . # no shell, no libc
  retry ctr version
  for i in "busybox=$PWD/busybox.tar" "bare=$PWD/bare.tar" "$@"; do image "${i%%=*}" "${i#*=}"; done
  retry kubectl get --raw /readyz
  # A node that is only slow must not be taken for dead.
  start kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false --secure-port=0 --root-ca-file=apiserver.crt \
    --flex-volume-plugin-dir=/var/lib/plugins --node-monitor-grace-period=24h --kube-api-qps=200
  start kube-scheduler --kubeconfig=kubeconfig --leader-elect=false --secure-port=0
  start kubelet --kubeconfig=kubeconfig --config=kubelet.yaml --hostname-override=localhost --node-ip=10.87.0.1
  kubectl create --validate=false -f - <<END
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer,
 metadata: {name: local, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}
END
  volumes_made=0
  retry restock_volumes
  while sleep 15; do restock_volumes || true; done &
  retry kubectl get serviceaccount default
  retry kubectl wait --for=condition=Ready node/localhost --timeout=0
  retry is_untainted
  port=$(sed -n '/listening on/{s/.*://p;q}' /var/log/entrance.log)
  (umask 077 && access "$port" >ready); mv ready "$state/kubeconfig"
  wait -n
  ;;
*) die "usage: cluster.sh run|clear STATE" ;;
esac
