"""Installs etcd, the control plane, kubectl and Helm from conda-forge into `.tools/`."""

import asyncio
import platform
import shlex
import shutil
import sys

from rattler import VirtualPackage, install, solve
from rattler.exceptions import SolverError

from sandbox import ROOT

PACKAGES = [
    "etcd",
    "kubernetes-server==1.34.3",
    "kubernetes-client==1.34.3",
    "kubernetes-helm==4.2.0",
]
PROGRAMS = ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "helm"]
PREFIX = ROOT / ".tools" / "conda"
BIN = ROOT / ".tools" / "bin"
EMULATOR = ["qemu-x86_64-static", "-L", "/usr/x86_64-linux-gnu"]


async def main() -> None:
    machine = VirtualPackage.detect()
    runner: list[str] = []
    try:
        records = await solve(["conda-forge"], PACKAGES, virtual_packages=machine)
    except SolverError:
        if platform.machine() == "x86_64":
            raise
        if not shutil.which(EMULATOR[0]):
            sys.exit(
                "There is no build of the Kubernetes tools for this processor. To emulate the "
                "x86-64 builds, install Debian's qemu-user-static and libc6-amd64-cross."
            )
        runner = EMULATOR
        records = await solve(
            ["conda-forge"], PACKAGES, platforms=["linux-64", "noarch"], virtual_packages=machine
        )
    await install(records, PREFIX, show_progress=False)

    BIN.mkdir(exist_ok=True)
    for name in PROGRAMS:
        command = shlex.join([*runner, str(PREFIX / "bin" / name)])
        (BIN / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (BIN / name).chmod(0o755)


if __name__ == "__main__":
    asyncio.run(main())
