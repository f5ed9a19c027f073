"""The Dockerfile, built with buildah on a Debian base made here, and run as a pod would run it."""

import os
import subprocess

import pytest

from sandbox import ROOT
from sandbox.fleet import Fleet
from sandbox.process import Process, free_port, until
from sandbox.server import install_chart
from tests.support import HEALTHY, LASTING, becomes, standing

# /var/run links here.
ACCOUNT = "/run/secrets/kubernetes.io/serviceaccount"
# The build installs packages from wherever this machine does.
PIP_SETTINGS = ["/etc/ssl/certs", "/etc/pip.conf"]


@pytest.fixture
def buildah(tmp_path):
    storage = [f"--root={tmp_path}/storage", f"--runroot={tmp_path}/run", "--storage-driver=vfs"]
    yield ["env", "BUILDAH_ISOLATION=chroot", "buildah", *storage]
    run("rm", "-rf", tmp_path / "storage", tmp_path / "base.tar")


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@pytest.fixture
def container(buildah, tmp_path):
    root = tmp_path / "base.tar"
    run(
        "mmdebstrap",
        "--quiet",
        "--variant=essential",
        "--include=python3-venv,libstdc++6",
        "bookworm",
        root,
    )
    base = run(*buildah, "from", "scratch")
    run(*buildah, "add", base, root, "/")
    run(*buildah, "commit", "--rm", base, "localhost/base")
    mounts = [f"--volume={path}:{path}:ro" for path in PIP_SETTINGS if os.access(path, os.R_OK)]
    run(*buildah, "build", *mounts, "--build-arg=BASE=localhost/base", "--tag=pulsegate", ROOT)
    return run(*buildah, "from", "--pull-never", "localhost/pulsegate")


async def test_the_operator_runs_from_the_image(ns, buildah, container, tmp_path, supervise):
    inside = [*buildah, "run", container, "--"]
    assert run(*inside, "id", "-u") == "65532"
    assert run(*inside, "find", "/opt/pulsegate", "-path", "*/pulsegate/__pycache__/server.*.pyc")
    assert run(*inside, "find", "/opt/pulsegate", "-writable", "-not", "-type", "l") == ""

    await install_chart(ns)
    account = tmp_path / "account"
    account.mkdir()
    (account / "namespace").write_text(ns.name)
    (account / "token").write_text(await ns.token("pulsegate", audience=None))
    (account / "ca.crt").write_text(ns.cluster.certificate.read_text())
    port = free_port()
    command = [
        *(*buildah, "run", f"--volume={account}:{ACCOUNT}:ro"),
        *(
            "--env=KUBERNETES_SERVICE_HOST=127.0.0.1",
            f"--env=KUBERNETES_SERVICE_PORT={ns.cluster.port}",
        ),
        *(container, "--", "pulsegate", "serve", f"--namespace={ns.name}"),
        *("--host=127.0.0.1", f"--port={port}"),
    ]
    operator = supervise(Process(command, tmp_path / "log"))
    await until(lambda: operator.check_running() or "ready, leading" in operator.log)

    headers = {"Authorization": f"Bearer {await ns.token()}"}
    async with Fleet(f"http://127.0.0.1:{port}", ns.name, headers) as fleet:
        await fleet.register("a", lease=LASTING)
        await becomes(standing(ns, "a"), HEALTHY)
