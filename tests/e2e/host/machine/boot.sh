#!/usr/bin/env bash
# boot.sh FOLDER LAYER: a machine of namespaces, with LAYER laid over /usr and /etc. It has only
# loopback, and ends with its input. Its first line of output is the PID by which to enter it.
set -euo pipefail
export CLUSTER_DIR=$1
say() { echo "$*" >&2; }
# shellcheck source=tests/e2e/rigs/cluster/cgroups.sh
source "$(dirname "$0")/../../rigs/cluster/cgroups.sh"

if (($$ != 1)); then
    make_cgroups
    trap remove_cgroups EXIT
    (
        join_cgroups
        exec unshare --mount --pid --net --uts --ipc --cgroup --fork --kill-child "$0" "$@"
    )
    exit
fi

read -r outside _ </proc/self/stat
mount -t proc proc /proc
umount -R /sys/fs/cgroup
mount_cgroups
for folder in /run /var/lib /var/cache /var/log /dev/shm; do
    mount -t tmpfs -o mode=755 tmpfs $folder
done
for folder in usr etc; do
    mkdir -p /run/layers/$folder/{upper,work}
    mount -t overlay overlay /$folder \
        -o "lowerdir=$2/$folder:/$folder,upperdir=/run/layers/$folder/upper,workdir=/run/layers/$folder/work"
done
hostname host1
echo "127.0.0.1 localhost host1" >/run/hosts
mount --bind /run/hosts /etc/hosts
ip link set lo up
# Without an address beyond 127.0.0.1, getaddrinfo finds no IPv4 address at all for Slurm.
ip address add 127.0.1.1/8 dev lo
echo "$outside"
cat <&0 >/dev/null &
wait $! # which also reaps the orphans
