# Installs what is missing of the tools that checks need. It is sourced from the repository's root.

# Debian or Ubuntu packages.
need_packages() {
    local package missing=() as_root=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ! command -v apt-get >/dev/null; then
        echo "This needs Debian's ${missing[*]}. Elsewhere, \`cargo test\` runs on the drivers that you have." >&2
        return 1
    fi
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}"
}

# Python packages, in an environment under target/ that goes first on the PATH.
need_python() {
    python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
    [[ -x target/python/bin/pip ]] || python3 -m venv target/python
    target/python/bin/python -m pip install --quiet --disable-pip-version-check "$@"
    PATH="$PWD/target/python/bin:$PATH"
}
