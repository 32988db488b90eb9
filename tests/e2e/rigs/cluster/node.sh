# shellcheck shell=bash
# Sets up and runs the node, inside the namespaces.

isolate_mounts() {
    local d=$CLUSTER_DIR setting
    mkdir -p "$d"/{dev,lib-upper,lib-work,kubelet,pod-logs,sysctl}

    mount -t tmpfs -o mode=755 tmpfs /run
    mount -t sysfs sysfs /sys
    mount_cgroups

    # A copy of /dev, in which COMMAND may mknod without affecting the host.
    mount -t tmpfs -o mode=755 tmpfs "$d/dev"
    cp -ax /dev/. "$d/dev"
    mount --rbind /dev/pts "$d/dev/pts"
    mount --move "$d/dev" /dev

    mount --bind "$d/pod-logs" /var/log
    mount -t overlay -o "lowerdir=/var/lib,upperdir=$d/lib-upper,workdir=$d/lib-work" \
        overlay /var/lib
    mkdir -p /var/lib/kubelet
    mount --bind "$d/kubelet" /var/lib/kubelet

    # kubelet insists on these machine-wide values; show it stand-in files.
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 \
        kernel/panic_on_oops=1 kernel/keys/root_maxkeys=1000000 \
        kernel/keys/root_maxbytes=25000000; do
        echo "${setting#*=}" >"$d/sysctl/${setting//\//.}"
        mount --bind "$d/sysctl/${setting//\//.}" "/proc/sys/${setting%=*}"
    done

    mount --make-rshared / # shared within this namespace only
}

# One bridge with no uplink. It also holds the address of the "kubernetes"
# Service, so in-cluster clients reach the API server without kube-proxy.
isolate_network() {
    echo "$NODE" >/proc/sys/kernel/hostname
    ip link set lo up
    ip link add cni0 type bridge
    ip addr add "$NODE_IP/${POD_CIDR#*/}" dev cni0
    ip addr add "$API_IP/32" dev cni0
    ip link set cni0 up
}

write_kubeconfig() { # FILE USER GROUP
    local token
    token=$(openssl rand -hex 16)
    echo "$token,$2,$2,$3" >>tokens.csv
    cat >"$1" <<END
apiVersion: v1
kind: Config
current-context: local
contexts: [{name: local, context: {cluster: local, user: local}}]
users: [{name: local, user: {token: "$token"}}]
clusters:
- name: local
  cluster: {server: "https://$API_IP", certificate-authority: "$PWD/api.crt"}
END
}

write_config() {
    mkdir -p bin cni
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 7 \
        -subj /CN=kubernetes -keyout api.key -out api.crt \
        -addext keyUsage=digitalSignature,keyCertSign \
        -addext "subjectAltName=IP:$API_IP,DNS:kubernetes.default.svc" 2>/dev/null
    write_kubeconfig admin.conf admin system:masters
    write_kubeconfig kubelet.conf "system:node:$NODE" system:nodes

    cat >containerd.toml <<END
version = 2
root = "$PWD/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$IMAGE"
enable_cdi = true              # reads /var/run/cdi; containerd 1.6 ignores it
restrict_oom_score_adj = true  # lowering the score needs CAP_SYS_RESOURCE
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni"}
END

    cat >cni/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0",
  "ipam": {"type": "host-local", "subnet": "$POD_CIDR", "gateway": "$NODE_IP",
           "routes": [{"dst": "$SERVICE_CIDR", "gw": "$NODE_IP"}]}}]}
END

    cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
enforceNodeAllocatable: []
protectKernelDefaults: true    # fail rather than write a sysctl
oomScoreAdj: $(cat /proc/self/oom_score_adj)
failSwapOn: false
makeIPTablesUtilChains: false
resolvConf: ""
clusterDNS: [$NODE_IP]         # nothing listens, so look-ups fail at once
volumePluginDir: /var/lib/kubelet/volume-plugins
evictionHard: {memory.available: 50Mi}
imageGCHighThresholdPercent: 100  # a collected image could not be pulled again
nodeStatusUpdateFrequency: 1s     # the default is 10s
END

    # The commands for COMMAND are this script, called by other names.
    ln -s "$SELF" bin/cluster-import
    ln -s "$SELF" bin/cluster-kubelet
    ln -s "$SELF" bin/cluster-gates
}

# A docker archive holding only busybox. Its default command waits forever, so
# it is the pod sandbox ("pause") image as well.
build_image() (
    mkdir -p image/root/{bin,tmp}
    cd image
    cp /bin/busybox root/bin
    for applet in $(/bin/busybox --list); do
        [[ $applet == busybox ]] || ln -s busybox "root/bin/$applet"
    done
    chmod -R a+rX root
    chmod 1777 root/tmp
    tar -C root -cf layer.tar .
    cat >config.json <<END
{"architecture": "$(dpkg --print-architecture)", "os": "linux",
 "config": {"Env": ["PATH=/bin"],
            "Cmd": ["sh", "-c", "trap 'exit 0' INT TERM; sleep inf & wait"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <layer.tar | cut -c-64)"]}}
END
    cat >manifest.json <<END
[{"Config": "config.json", "RepoTags": ["$IMAGE"], "Layers": ["layer.tar"]}]
END
    tar -cf ../busybox.tar config.json layer.tar manifest.json
)

# Start a daemon as a child of the namespace's init, detached from the caller.
daemon() { # PROGRAM ARG...
    (
        setsid "$@" </dev/null >>"$CLUSTER_DIR/log/$1.log" 2>&1 &
        echo $! >"$CLUSTER_DIR/$1.pid"
    )
}

alive() { kill -0 "$(cat "$CLUSTER_DIR/$1.pid" 2>/dev/null)" 2>/dev/null; }

await() { # PROGRAM CHECK...
    local program=$1 deadline=$((SECONDS + 120))
    shift
    until "$@" &>/dev/null; do
        if ! alive "$program" || ((SECONDS > deadline)); then
            tail -n 20 "$CLUSTER_DIR/log/$program.log" >&2
            die "$program did not become ready"
        fi
        sleep 0.2
    done
}

gates() { echo "--feature-gates=$(cat "$CLUSTER_DIR/gates" 2>/dev/null || echo "${CLUSTER_FEATURE_GATES:-}")"; }

start_kubelet() {
    if alive kubelet; then return; fi
    # shellcheck disable=SC2086  # CLUSTER_KUBELET_ARGS is a list of words
    daemon kubelet -v=2 --config="$CLUSTER_DIR/kubelet.yaml" \
        --kubeconfig="$CLUSTER_DIR/kubelet.conf" --node-ip="$NODE_IP" \
        --container-runtime-endpoint=unix:///run/containerd/containerd.sock \
        "$(gates)" ${CLUSTER_KUBELET_ARGS:-}
    await kubelet curl -fs http://127.0.0.1:10248/healthz
    await kubelet kubelet_listens
}

kubelet_listens() { [[ $(ss -Hxl src /var/lib/kubelet/device-plugins/kubelet.sock) ]]; }

stop() { # PROGRAM
    alive "$1" || return 0
    kill -s "${SIGNAL:-TERM}" "$(cat "$CLUSTER_DIR/$1.pid")"
    while alive "$1"; do sleep 0.1; done
}

stop_kubelet() { stop kubelet; }

node_ready() {
    [[ $(kubectl get node "$NODE" -o \
        'jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}') == True ]]
}

start_api_server() {
    local apis=()
    # With this gate, the scheduler of 1.34 places no pod until it can list DeviceTaintRules.
    [[ $(gates) != *DRADeviceTaints=[Tt]rue* ]] || apis=(--runtime-config=resource.k8s.io/v1alpha3=true)
    daemon kube-apiserver "$(gates)" "${apis[@]}" --etcd-servers=http://127.0.0.1:2379 \
        --secure-port=443 --advertise-address="$NODE_IP" \
        --service-cluster-ip-range="$SERVICE_CIDR" --allow-privileged \
        --tls-cert-file=api.crt --tls-private-key-file=api.key \
        --token-auth-file=tokens.csv --authorization-mode=Node,RBAC \
        --enable-admission-plugins=NodeRestriction \
        --service-account-issuer=https://kubernetes.default.svc \
        --service-account-key-file=api.crt --service-account-signing-key-file=api.key \
        --kubelet-preferred-address-types=InternalIP
}

start_api_clients() {
    local controller=("$(gates)" --kubeconfig=admin.conf --leader-elect=false --secure-port=0)
    await kube-apiserver kubectl get --raw /readyz

    daemon kube-controller-manager "${controller[@]}" --root-ca-file=api.crt \
        --service-account-private-key-file=api.key \
        --flex-volume-plugin-dir=/var/lib/kubelet/volume-plugins
    daemon kube-scheduler "${controller[@]}"
    start_kubelet
    await kube-controller-manager kubectl get serviceaccount/default configmap/kube-root-ca.crt
    await kubelet node_ready
}

start_cluster() {
    daemon containerd --config containerd.toml
    daemon etcd --data-dir=/run/etcd
    start_api_server
    build_image
    await containerd test -S /run/containerd/containerd.sock
    cluster-import busybox.tar >/dev/null
    start_api_clients
}

# Objects and running pods stay, as they do when an administrator changes the gates.
change_gates() { # GATES
    cd "$CLUSTER_DIR"
    echo "${CLUSTER_FEATURE_GATES:+$CLUSTER_FEATURE_GATES,}$1" >gates
    for program in kubelet kube-{scheduler,controller-manager,apiserver}; do
        SIGNAL=KILL stop "$program"
    done
    start_api_server
    start_api_clients
}

# Process 1 of the namespaces: when it exits, the kernel ends everything else.
inside() {
    (($$ == 1)) || die "--inside is not meant to be used directly"
    trap 'exit 125' EXIT
    export KUBECONFIG=$CLUSTER_DIR/admin.conf KUBECACHEDIR=$CLUSTER_DIR/kubectl-cache
    export CLUSTER_NODE=$NODE CLUSTER_IMAGE=$IMAGE CONTAINERD_NAMESPACE=k8s.io
    export PATH=$CLUSTER_DIR/bin:$PATH
    unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY

    pushd "$CLUSTER_DIR" >/dev/null
    isolate_mounts
    isolate_network
    write_config
    start_cluster
    popd >/dev/null
    say "ready in ${SECONDS}s: $(kubelet --version), containerd $(containerd --version | cut -d' ' -f3)"

    trap - EXIT
    local status=0
    "$@" || status=$?
    exit "$status"
}
