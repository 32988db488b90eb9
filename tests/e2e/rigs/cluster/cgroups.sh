# shellcheck shell=bash
# Gives the cluster cgroups of its own, and removes them afterwards.

# Make a child of the caller's cgroup in each hierarchy. It becomes the root of
# the cgroup namespace: the caller's limits still apply, and neither kubelet
# nor runc can see any other cgroup.
make_cgroups() {
    local type target options controllers path child f
    while read -r type target options; do
        while IFS=: read -r _ controllers path; do
            if [[ $type == cgroup2 ]]; then
                [[ -z $controllers ]] || continue
            else
                [[ $controllers && ,$options, == *,$controllers,* ]] || continue
            fi
            child=$target${path%/}/${CLUSTER_DIR##*/}
            mkdir "$child"
            echo "$type $target ${controllers:-rw} $child" >>"$CLUSTER_DIR/cgroups"
            if [[ ,$controllers, == *,cpuset,* ]]; then # starts with no CPUs
                for f in cpuset.cpus cpuset.mems; do cat "$child/../$f" >"$child/$f"; done
            fi
        done </proc/self/cgroup
    done < <(findmnt -rn -t cgroup,cgroup2 -o FSTYPE,TARGET,FS-OPTIONS)
}

join_cgroups() {
    local child
    while read -r _ _ _ child; do
        echo "$BASHPID" >"$child/cgroup.procs"
    done <"$CLUSTER_DIR/cgroups"
}

mount_cgroups() {
    local type target options
    grep -q '^cgroup2 /sys/fs/cgroup ' "$CLUSTER_DIR/cgroups" ||
        mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
    while read -r type target options _; do
        mkdir -p "$target"
        [[ $options != name=* ]] || options=none,$options
        mount -t "$type" -o "$options" "$type" "$target"
    done <"$CLUSTER_DIR/cgroups"
}

remove_cgroups() {
    local child
    while read -r _ _ _ child; do
        for _ in {1..50}; do # busy until the last process has been reaped
            find "$child" -depth -type d -delete 2>/dev/null && continue 2
            sleep 0.1
        done
        say "could not remove $child"
    done <"$CLUSTER_DIR/cgroups"
}
