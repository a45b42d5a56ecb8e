# Shared by the scripts beside it, which set $root to the checkout first.

torch=torch==2.13.0
claude_code=2.1.358
tools=$root/.venv-tools
export UV_SYSTEM_CERTS=true

say() { printf '%s\n' "$*" >&2; }

fail() {
    say "$*"
    exit 1
}

find_python() {
    for python in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && return
    done
    fail "thinkrate needs Python 3.11 or newer. Install it, or set PYTHON to its path."
}

# Install Debian packages. Callers ask only for what they found missing.
system_install() {
    command -v apt-get >/dev/null || fail "Install your system's equivalent of these Debian packages: $*"
    sudo=
    if [ "$(id -u)" != 0 ]; then
        command -v sudo >/dev/null || fail "Missing Debian packages. As root, run: apt-get install $*"
        sudo=sudo
    fi
    say "Installing missing Debian packages${sudo:+ with sudo}: $*"
    $sudo apt-get update -qq >&2
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
}

# need_library FILE PACKAGE
need_library() {
    [ "$(uname)" != Linux ] || "$python" -c "import ctypes; ctypes.CDLL('$1')" 2>/dev/null || system_install "$2"
}

# need_program COMMAND, from the package of the same name
need_program() {
    command -v "$1" >/dev/null || system_install "$1"
}

# pip and uv, kept apart from the environments that they fill.
need_tools() {
    [ -x "$tools/bin/uv" ] && return
    "$python" -c 'import ensurepip' 2>/dev/null || system_install python3-venv ca-certificates
    "$python" -m venv --clear "$tools"
    "$tools/bin/pip" install --quiet "$(grep '^uv==' "$root/requirements/dev.txt")"
}

# environment FOLDER LOCK: install the lock and the checkout, unless neither has changed since the last time.
environment() {
    stamp=$root/$1/.installed-$2
    wanted="$root $(cat "$root/requirements/$2.txt" "$root/pyproject.toml" | cksum)"
    [ -x "$root/$1/bin/python" ] && [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && return
    say "Installing requirements/$2.txt into $1"
    need_tools
    [ -x "$root/$1/bin/python" ] || "$python" -m venv --clear --without-pip "$root/$1"
    "$tools/bin/uv" pip install --quiet --python "$root/$1" --no-deps -r "$root/requirements/$2.txt" -e "$root"
    printf '%s\n' "$wanted" >"$stamp"
}

# Claude Code, which a test runs against the router. Its program for this platform needs no Node.js to run.
need_claude_code() {
    stamp=$tools/claude-code/.installed-$claude_code
    [ -e "$stamp" ] && return
    say "Installing Claude Code $claude_code into .venv-tools"
    need_program npm
    npm install --silent --no-audit --no-fund --no-update-notifier --ignore-scripts --no-save \
        --prefix "$tools/claude-code" "@anthropic-ai/claude-code-linux-x64@$claude_code"
    touch "$stamp"
}

# need_torch FOLDER BACKEND. The default Linux build brings gigabytes of CUDA libraries, so it comes last:
# after a wheel in pip's find-links, and after the makers' build for BACKEND (cpu, or auto to match the GPU).
need_torch() {
    stamp=$root/$1/.installed-$torch
    [ -e "$stamp" ] && return
    say "Installing PyTorch into $1"
    need_tools
    target=$root/$1/bin/python
    "$tools/bin/pip" --python "$target" install --quiet --no-compile --no-index "$torch" 2>/dev/null ||
        "$tools/bin/uv" pip install --python "$target" --torch-backend "$2" "$torch" ||
        "$tools/bin/pip" --python "$target" install --no-compile "$torch"
    touch "$stamp"
}

find_python
