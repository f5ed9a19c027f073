"""Installs and builds the clients under .tools/, from the sources in programs/."""

import shutil
import subprocess
from pathlib import Path

from sandbox import ROOT

PROGRAMS = Path(__file__).parent / "programs"
BUILDS = ROOT / ".tools" / "interop"


def js():
    return _build("js-client", "npm install --ignore-scripts --no-audit --no-fund") / "main.js"


def fargo():
    return _build("fargo-client", "go build -buildvcs=false -o app") / "app"


def prometheus():
    # Unpacked and not installed, since installing would start it as a service.
    script = "apt-get download prometheus && dpkg-deb -x prometheus_*.deb ."
    return _build("prometheus", script) / "usr" / "bin" / "prometheus"


def _build(name, script):
    """Run a script in a copy of a program's folder, unless that is up to date."""
    source, folder = PROGRAMS / name, BUILDS / name
    done = folder / "built"
    newest = max(path.stat().st_mtime for path in [Path(__file__), *source.rglob("*")])
    if not done.exists() or done.stat().st_mtime < newest:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        if source.exists():
            shutil.copytree(source, folder, dirs_exist_ok=True)
        subprocess.run(script, shell=True, cwd=folder, check=True)
        done.touch()
    return folder
