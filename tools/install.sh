#!/bin/sh
# Builds .venv and installs hypotest into it, with the build of torch that suits this machine.
set -eu
cd "$(dirname "$0")/.."

PYTHON=${PYTHON:-python3}
TORCH=2.13.0

if [ ! -x .venv/bin/python ]; then
    "$PYTHON" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
        echo "hypotest needs Python 3.11 or later. Name one, as in: make demo PYTHON=python3.12" >&2
        exit 1
    }
    "$PYTHON" -m venv .venv
fi

install() { .venv/bin/python -m pip install --quiet --no-compile "$@"; }

if .venv/bin/python -c 'import importlib.util as u, sys; sys.exit(u.find_spec("torch") is None)'; then
    echo "Keeping the torch that .venv already has."
elif [ "$(uname -s)" != Linux ] || nvidia-smi -L 2>/dev/null | grep -q '^GPU'; then
    echo "Installing torch $TORCH with GPU support."  # PyPI's build: CUDA on Linux, MPS on macOS
    install "torch==$TORCH"
else
    echo "No NVIDIA GPU found: installing the CPU build of torch $TORCH."
    # A wheel that pip can find on disk comes first. torch's own dependencies follow from PyPI, below.
    install --no-deps --no-index "torch==$TORCH+cpu" 2>/dev/null ||
        install --no-deps --index-url https://download.pytorch.org/whl/cpu "torch==$TORCH+cpu"
fi

echo "Installing hypotest and its dependencies."
# uv is several times as fast, but does not read pip's settings, such as a private index.
{ install uv && .venv/bin/uv pip install --quiet --python .venv --editable '.[dev]'; } || install --editable '.[dev]'

# The installers would compile on one core, and the packages' tests too. Some packages hold files for other versions of Python.
.venv/bin/python -m compileall -qq -j 0 -x /tests/ .venv/lib >/dev/null 2>&1 || true
