# shellcheck shell=bash
# Installs the programs that the cluster is made of.

have() { local c; for c; do command -v "$c" >/dev/null || return 1; done; }

install_debian_packages() {
    local missing=() p
    for p in busybox-static containerd containernetworking-plugins curl \
        iproute2 openssl runc; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$p" 2>/dev/null) == installed ]] ||
            missing+=("$p")
    done
    ((${#missing[@]})) || return 0
    say "installing ${missing[*]}"
    # The lock is that of packages.py, since another suite may be installing too.
    local lock=${XDG_CACHE_HOME:-$HOME/.cache}/fpgaplugin/apt.lock
    mkdir -p "${lock%/*}"
    flock "$lock" apt-get -qq update
    DEBIAN_FRONTEND=noninteractive flock "$lock" \
        apt-get -qq install --no-install-recommends "${missing[@]}"
}

install_kubernetes() {
    local version=${CLUSTER_K8S_VERSION:-1.34.3}
    local prefix=$CLUSTER_CACHE/kubernetes-$version
    if [[ -n ${CLUSTER_BIN:-} ]] && PATH=$CLUSTER_BIN have etcd kubectl kubelet \
        kube-{apiserver,controller-manager,scheduler}; then
        return
    fi
    if [[ ! -e $prefix/.complete ]]; then
        have micromamba || die "install micromamba, or set CLUSTER_BIN"
        say "installing Kubernetes $version in $prefix"
        rm -rf "$prefix"
        micromamba create -qy -p "$prefix" --override-channels -c conda-forge \
            etcd kubernetes-{client,node,server}="$version"
        touch "$prefix/.complete"
    fi
    PATH=$prefix/bin:$PATH
}

# CDI, and with it DRA, needs containerd 1.7. Debian 12 has 1.6, but Debian
# 13's build runs there too: unpack it into the cache, leaving the system's
# packages and apt sources as they are.
install_containerd() {
    local prefix=$CLUSTER_CACHE/containerd-trixie mirror apt
    [[ ${CLUSTER_CONTAINERD:-} != system && $(containerd --version) =~ \ v?1\.[0-6]\. ]] ||
        return 0
    if [[ ! -e $prefix/.complete ]]; then
        say "unpacking Debian 13's containerd in $prefix"
        rm -rf "$prefix"
        mkdir -p "$prefix/apt/lists/partial"
        # shellcheck disable=SC2016  # $(REPO_URI) is apt's syntax
        mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' \
            'Release: bookworm' | sed -n 1p)
        [[ $mirror ]] || die "no Debian 12 mirror; set CLUSTER_BIN or CLUSTER_CONTAINERD"
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
            "$mirror trixie main" >"$prefix/apt/sources.list"
        apt=(apt-get -qq -o APT::Sandbox::User=root -o Dir::Cache="$prefix/apt"
            -o Dir::Etc::SourceList="$prefix/apt/sources.list" -o Dir::Etc::SourceParts=-
            -o Dir::State::Lists="$prefix/apt/lists" -o Dir::State::Status=/dev/null)
        "${apt[@]}" update
        (cd "$prefix/apt" && "${apt[@]}" download containerd)
        dpkg-deb -x "$prefix"/apt/containerd_*.deb "$prefix"
        rm -rf "$prefix/apt"
        touch "$prefix/.complete"
    fi
    PATH=$prefix/usr/bin:$PATH
}

# Install what is missing, and put it all on the PATH.
install_programs() {
    CLUSTER_CACHE=$(realpath -m "${CLUSTER_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/fpgaplugin/cluster}")
    mkdir -p "$CLUSTER_CACHE"
    {
        flock 9
        install_debian_packages
        install_kubernetes
        PATH=${CLUSTER_BIN:+$CLUSTER_BIN:}$PATH
        install_containerd
    } 9>"$CLUSTER_CACHE/lock" >&2
}
