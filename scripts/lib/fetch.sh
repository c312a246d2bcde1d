# shellcheck shell=bash
# Fetches packages, Kafka and the standard images. Each is done once, and appears whole or not
# at all.
: "${root:?}" "${cache:?}" "${harnesses:?}"

# Runs apt-get so that no package starts a service or makes a Postgres cluster.
quiet_apt() (
    local policy=/usr/sbin/policy-rc.d
    local clusters=/etc/postgresql-common/createcluster.d/dsec-setup.conf
    local made=("$clusters")
    trap 'rm -f "${made[@]}"' EXIT
    if [ ! -e $policy ]; then
        made+=("$policy")
        printf '#!/bin/sh\nexit 101\n' >$policy
        chmod +x $policy
    fi
    mkdir -p "${clusters%/*}"
    echo 'create_main_cluster = false' >$clusters
    DEBIAN_FRONTEND=noninteractive apt-get -qq -o Acquire::Retries=3 -o DPkg::Lock::Timeout=300 "$@"
)

is_installed() {
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]
}

install_packages() {
    local package missing=()
    while read -r package; do
        is_installed "$package" || missing+=("$package")
    done < <(grep -v -E '^(#|$)' "$1")
    [ ${#missing[@]} -gt 0 ] || return 0
    say "Installing ${missing[*]}"
    quiet_apt update || say "Some package lists could not be updated; going on"
    quiet_apt install -y --no-install-recommends "${missing[@]}" >/dev/null
    # A later boot would start the registry, which only the tests use.
    if [[ " ${missing[*]} " = *" docker-registry "* ]]; then
        systemctl disable docker-registry >/dev/null 2>&1 || true
    fi
}

fetch_kafka() {
    local jars=$cache/kafka-4.1.2
    [ ! -d "$jars" ] || return 0
    say "Fetching Kafka into $jars"
    rm -rf "$jars.part"
    mkdir -p "$jars.part"
    mvn -q -B -f "$root/scripts/lib/kafka-pom.xml" \
        org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies \
        -DincludeScope=runtime -DoutputDirectory="$jars.part"
    mv "$jars.part" "$jars"
}

make_busybox_image() {
    local image=$cache/images/busybox.tar tree=$cache/images/busybox.tree program
    [ ! -f "$image" ] || return 0
    say "Making the image busybox"
    rm -rf "$tree"
    mkdir -p "$tree"/{bin,dev,etc,home,proc,root,sys,tmp,usr/bin,var/tmp}
    chmod 1777 "$tree/tmp" "$tree/var/tmp"
    cp /bin/busybox "$tree/bin/busybox"
    for program in $(/bin/busybox --list); do
        [ "$program" = busybox ] || ln -s busybox "$tree/bin/$program"
    done
    ln -s /bin/busybox "$tree/usr/bin/env"
    printf '%s\n' root:x:0:0:root:/root:/bin/sh nobody:x:65534:65534:nobody:/home:/bin/sh \
        >"$tree/etc/passwd"
    printf '%s\n' root:x:0: nogroup:x:65534: >"$tree/etc/group"
    tar -C "$tree" --owner=0 --group=0 -cf "$image.part" .
    rm -rf "$tree"
    mv "$image.part" "$image"
}

make_python_image() {
    local image=$cache/images/python.tar unused=() folder
    [ ! -f "$image" ] || return 0
    say "Making the image python (Debian 12)"
    for folder in doc info locale man; do
        unused+=("--dpkgopt=path-exclude=/usr/share/$folder/*")
    done
    # The namespace keeps mmdebstrap's mounts away from the host.
    unshare --mount mmdebstrap --quiet --mode=root --variant=minbase --format=tar "${unused[@]}" \
        --aptopt='Acquire::Retries "3"' \
        --include=python3,python3-pytest,python-is-python3,git,procps,ca-certificates \
        bookworm "$image.part"
    mv "$image.part" "$image"
}

# What E2B's clients expect on top of python: the account "user", with a home and sudo.
make_base_image() {
    local context=$cache/images/base tree=$cache/images/base.tree
    [ ! -d "$context" ] || return 0
    say "Making the image base"
    rm -rf "$tree" "$context.part"
    mkdir -p "$tree" "$context.part"
    tar -C "$tree" -xf "$cache/images/python.tar"
    touch "$context.part/Dockerfile"
    cp /etc/resolv.conf "$tree/etc/resolv.conf"
    DEBIAN_FRONTEND=noninteractive chroot "$tree" sh -ec '
        apt-get -qq -o Acquire::Retries=3 update
        apt-get -qq -o Acquire::Retries=3 -o Dpkg::Use-Pty=0 install --no-install-recommends sudo curl
        useradd --create-home --shell /bin/bash user
        printf "Defaults !fqdn\nuser ALL=(ALL:ALL) NOPASSWD: ALL\n" >/etc/sudoers.d/user
        chmod 440 /etc/sudoers.d/user
        rm -rf /var/cache/apt/*.bin /var/cache/apt/archives/*.deb /var/lib/apt/lists/*' >/dev/null
    (cd "$tree" && find . -cnewer "$context.part/Dockerfile" ! -path ./etc/resolv.conf ! -path './dev/*' -print0) |
        tar -C "$tree" --numeric-owner --null --no-recursion -T - -cf "$context.part/changes.tar"
    printf '%s\n' 'FROM python' 'ADD changes.tar /' 'USER user' >"$context.part/Dockerfile"
    rm -rf "$tree"
    mv "$context.part" "$context"
}

# The S3 server of the tests. Debian has none, so without micromamba that test skips.
fetch_s3_server() {
    [ ! -x "$cache/seaweedfs/bin/weed" ] && command -v micromamba >/dev/null || return 0
    say "Fetching SeaweedFS into $cache/seaweedfs"
    rm -rf "$cache/seaweedfs"
    micromamba create -q -y -p "$cache/seaweedfs" -c conda-forge seaweedfs ||
        say "SeaweedFS could not be fetched; the S3 test will skip"
}

# Makes an environment of Python 3.12 or later in the folder $1. Debian 12 has no such Python.
make_recent_python() {
    local python
    for python in python3 python3.12 python3.13; do
        if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null; then
            "$python" -m venv "$1"
            return
        fi
    done
    command -v micromamba >/dev/null && micromamba create -q -y -p "$1" -c conda-forge python=3.12 pip
}

# Harbor, Inspect and mini-swe-agent. The copy of the pins says that the environment is whole.
fetch_harnesses() {
    local pins=$root/scripts/lib/harness-requirements.txt
    ! cmp -s "$pins" "$harnesses/pins" || ! "$harnesses/bin/python" -c '' || return 0
    say "Installing the harnesses into $harnesses"
    if [ ! -f "$harnesses/pins" ] || ! "$harnesses/bin/python" -c ''; then
        rm -rf "$harnesses"
        if ! make_recent_python "$harnesses"; then
            say "Neither PATH nor micromamba gave Python 3.12; the harnesses' tests will skip"
            return 0
        fi
    fi
    rm -f "$harnesses/pins"
    "$harnesses/bin/python" -m pip install -q --root-user-action=ignore -r "$pins"
    cp "$pins" "$harnesses/pins"
}

# E2B's JavaScript SDK, for the tests. It needs Node.js 22, and Debian 12 has 18.
fetch_e2b_js() {
    local node=$cache/node-22 project=$root/tests/harnesses/e2b_js into=$cache/e2b-js
    if [ ! -x "$node/bin/node" ]; then
        rm -rf "$node"
        if node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)' 2>/dev/null; then
            mkdir -p "$node/bin"
            ln -s "$(command -v node)" "$node/bin"
        elif ! command -v micromamba >/dev/null ||
            ! micromamba create -q -y -p "$node" -c conda-forge 'nodejs>=22.19,<23'; then
            say "Neither PATH nor micromamba gave Node.js 22; the test of E2B's JavaScript SDK will skip"
            return 0
        fi
    fi
    ! cmp -s "$project/package-lock.json" "$into/package-lock.json" || return 0
    say "Fetching E2B's JavaScript SDK into $into"
    rm -rf "$into" "$into.part"
    mkdir -p "$into.part"
    cp "$project"/package*.json "$into.part"
    PATH=$node/bin:$PATH npm ci --no-audit --no-fund --ignore-scripts --loglevel=error \
        --prefix "$into.part" >/dev/null
    mv "$into.part" "$into"
}

# A peer in the benchmarks. It is unpacked and not installed, so that the host gets no daemon.
fetch_docker() {
    local part=$cache/docker.part package
    [ ! -d "$cache/docker" ] || return 0
    say "Unpacking Docker into $cache/docker"
    rm -rf "$part"
    mkdir -p "$part"
    quiet_apt update || true
    (cd "$part" && quiet_apt -o APT::Sandbox::User=root download docker.io containerd)
    for package in "$part"/*.deb; do
        dpkg-deb --extract "$package" "$part"
        rm "$package"
    done
    mv "$part" "$cache/docker"
}
