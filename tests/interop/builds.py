"""Installs and builds the clients under .tools/, from the sources in programs/."""

import shlex
import sys
from pathlib import Path

from sandbox import ROOT
from sandbox.building import build
from sandbox.java import build_jar

PROGRAMS = Path(__file__).parent / "programs"
BUILDS = ROOT / ".tools" / "interop"


def js():
    return _build("js-client", "npm install --ignore-scripts --no-audit --no-fund") / "main.js"


def fargo():
    return _build("fargo-client", "go build -buildvcs=false -o app") / "app"


def prometheus():
    # Unpacked and not installed, since installing would start it as a service.
    script = "apt-get download prometheus && dpkg-deb -x prometheus_*.deb ."
    # From Debian 13 on, promtool is a package of its own.
    script += " && if [ ! -e usr/bin/promtool ]; then"
    script += " apt-get download promtool && dpkg-deb -x promtool_*.deb .; fi"
    return _build("prometheus", script) / "usr" / "bin" / "prometheus"


def promtool():
    return prometheus().with_name("promtool")


def nacos_java(version):
    return build_jar(PROGRAMS / "nacos-java", f"-{version}", f"-Dnacos.version={version}")


def nacos_spring():
    return build_jar(PROGRAMS / "nacos-spring")


def nacos_dubbo():
    return build_jar(PROGRAMS / "nacos-dubbo")


def nacos_python():
    """The interpreter, in an environment of its own, and the program."""
    script = f"{shlex.quote(sys.executable)} -m venv venv && venv/bin/pip install -qr pins.txt"
    folder = _build("nacos-python", script)
    return folder / "venv" / "bin" / "python", folder / "main.py"


def nacos_node():
    return _build("nacos-node", "npm install --ignore-scripts --no-audit --no-fund") / "main.js"


def nacos_go():
    # With its own address given, it does not look for one.
    address = "github.com/nacos-group/nacos-sdk-go/v2/util.localIP=127.0.0.1"
    return _build("nacos-go", f"go build -buildvcs=false -ldflags '-X {address}' -o app") / "app"


def _build(name, script):
    return build(PROGRAMS / name, BUILDS / name, script)
