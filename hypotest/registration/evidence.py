"""Evidence from outside the lock of when a plan was written."""

import subprocess
from pathlib import Path


def commit_holding(lock: Path, version_hash: str) -> str | None:
    """The earliest git commit in which the lock holds that version, if there is a repository and such a commit."""
    command = ["git", "log", "--format=%H", "--no-show-signature", "-s", f"-S{version_hash}", "--", lock.name]
    try:
        done = subprocess.run(command, cwd=lock.parent, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return next(reversed(done.stdout.split()), None)
