"""Builds the programs that tests and benchmarks run."""

import fcntl
import shutil
import subprocess
from pathlib import Path


def build(source: Path, folder: Path, script: str) -> Path:
    """Run a script in a copy of `source`, which may be missing, unless that is up to date."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    done = folder / "built"
    newest = max((path.stat().st_mtime for path in source.rglob("*")), default=0)
    # Tests run side by side, and Maven's own repository takes one build at a time.
    with (folder.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done.exists() and done.stat().st_mtime >= newest and done.read_text() == script):
            shutil.rmtree(folder, ignore_errors=True)
            if source.exists():
                shutil.copytree(source, folder)
            folder.mkdir(exist_ok=True)
            subprocess.run(script, shell=True, cwd=folder, check=True)
            done.write_text(script)
    return folder
