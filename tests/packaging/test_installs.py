"""The package as users get it, in a venv that has nothing of the checkout or of the dev extra."""

import asyncio
import subprocess
import sys
import tarfile
import tomllib
import zipfile

import aiohttp
import pytest
import yaml
from rattler import VirtualPackage, install, solve

from sandbox import ROOT
from sandbox.cluster import running_cluster
from sandbox.eureka import Eureka
from sandbox.fleet import Fleet
from sandbox.nacos import Channel, Nacos, hosts
from sandbox.namespace import Namespace
from sandbox.server import Pulsegate, install_chart, start_agent
from tests.support import HEALTHY, LASTING, becomes, standing

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OLDEST, *_, NEWEST = (each.split()[-1] for each in PROJECT["classifiers"] if "Python :: 3." in each)
STATIC = ROOT / "operator" / "pulsegate" / "operations" / "dashboard" / "static"


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def cluster():
    """With no CRDs but those that the package prints."""
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """One commit of the files as they are now."""
    folder = tmp_path_factory.mktemp("repository")
    run("git", "init", "--quiet", "--bare", folder)
    git = ["git", f"--git-dir={folder}", f"--work-tree={ROOT}"]
    run(*git, "add", "--all")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    run(*git, *author, "commit", "--no-gpg-sign", "--no-verify", "--message=Snapshot")
    return folder


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    builder, folder = tmp_path_factory.mktemp("builder"), tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "venv", builder)
    run(builder / "bin" / "pip", "install", "build")
    run(builder / "bin" / "python", "-m", "build", "--outdir", folder, ROOT)
    return next(folder.glob("*.tar.gz")), next(folder.glob("*.whl"))


@pytest.fixture(params=[("wheel", OLDEST), ("git", NEWEST)], ids="-".join)
async def pulsegate(request, tmp_path, monkeypatch, dist, repository):
    """The installed command. Whatever the sandbox starts runs from the same venv."""
    source, version = request.param
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    machine = VirtualPackage.detect()
    records = await solve(["conda-forge"], [f"python {version}.*"], virtual_packages=machine)
    await install(records, tmp_path / "conda", show_progress=False)
    run(tmp_path / "conda" / "bin" / "python", "-m", "venv", "venv")
    programs = tmp_path / "venv" / "bin"
    # One has the image's pins. The other has what a user gets today.
    arguments = {
        "wheel": [dist[1], "--constraint", ROOT / "constraints.txt"],
        "git": [f"git+{repository.as_uri()}"],
    }
    run(programs / "pip", "install", "--no-compile", *arguments[source])
    monkeypatch.setattr(sys, "executable", str(programs / "python"))
    return programs / "pulsegate"


def test_the_archives_hold_the_package_and_nothing_else(dist, repository):
    listed = run("git", "-C", repository, "ls-tree", "-rz", "--name-only", "HEAD:operator")
    package = set(listed.split("\0")[:-1])
    with tarfile.open(dist[0]) as sdist, zipfile.ZipFile(dist[1]) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == package
        assert {name.partition("/")[2] for name in sdist.getnames()} == {
            *(f"operator/{name}" for name in package),
            *(".gitignore", "CHANGELOG.md", "PKG-INFO", "README.md", "pyproject.toml"),
        }
    assert {name.rpartition(".")[2] for name in package} == {
        *("py", "typed", "html", "css", "js", "svg")
    }


async def test_it_runs_as_installed(pulsegate, cluster, supervise, tmp_path):
    crds = run(pulsegate, "crds")
    committed = [yaml.safe_load(path.read_text()) for path in sorted(ROOT.glob("crds/*.yaml"))]
    assert list(yaml.safe_load_all(crds)) == committed
    await cluster.run("kubectl", "apply", "-f", "-", stdin=crds)
    await cluster.run("kubectl", "wait", "--for=condition=Established", "crd", "--all")

    ns = await Namespace.create(cluster)
    await install_chart(ns, anonymous=True)
    operator = supervise(await Pulsegate.from_release(ns))
    await operator.ready()
    assert operator.popen.args[0] == str(pulsegate.with_name("python"))

    async with Fleet(operator.url, ns.name) as fleet:
        await fleet.register("own", address="203.0.113.1", lease=LASTING)
        assert (await fleet.beat("own")).status == 200
        await becomes(standing(ns, "own"), HEALTHY)
        supervise(start_agent(tmp_path, operator.url, ns.name, "agent", "--address=203.0.113.2"))
        await becomes(fleet.discover, {"own", "agent"})

    async with Eureka(f"{operator.url}/eureka") as eureka:
        await eureka.register("pay-1", "PAY")
        assert (await eureka.on("PUT", "pay-1", app="PAY")).status == 200
        assert (await eureka.statuses())["pay-1"] == "UP"
        assert b"<instanceId>pay-1<" in (await eureka.call("GET", "/apps", headers={})).body

    async with (
        Nacos(operator.nacos_port, serviceName="stock") as nacos,
        Channel(operator.nacos_port) as channel,
    ):
        await nacos.call("POST", "/instance", ip="203.0.113.3")
        assert (await nacos.call("PUT", "/instance/beat", ip="203.0.113.3")).body["code"] == 10200
        await channel.register("203.0.113.4", "stock")
        assert (await channel.call("HealthCheckRequest"))["success"]
        both = {"203.0.113.3": True, "203.0.113.4": True}
        assert await nacos.hosts() == both
        answer = await channel.call("ServiceQueryRequest", serviceName="stock")
        assert hosts(answer["serviceInfo"]) == both

    async with aiohttp.ClientSession(operator.url, raise_for_status=True) as browser:
        for query in ("", "?q=", f"?namespace={ns.name}&instance=own"):
            assert "orders" in await (await browser.get(f"/{query}")).text()
        for file in STATIC.iterdir():
            assert await (await browser.get(f"/static/{file.name}")).read() == file.read_bytes()

    # The operator stands in for the Eureka server too.
    urls = [f"--server={operator.url}", f"--eureka={operator.url}/eureka"]
    assert "Safe to switch" in await asyncio.to_thread(run, pulsegate, "compare", *urls)
