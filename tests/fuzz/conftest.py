import pytest

from sandbox.server import Pulsegate

pytest.register_assert_rewrite("tests.fuzz.target")

from tests.fuzz.target import Target  # noqa: E402


@pytest.fixture
async def target(ns, tmp_path, supervise):
    """With no pods and no --allow-cidr, it probes none of the addresses that it is sent."""
    flags = ["--anonymous", f"--namespace={ns.name}", "--nacos-port=8848", "--write-rate=1000"]
    server = supervise(Pulsegate(tmp_path, flags, ns.cluster.kubeconfig))
    await server.ready()
    target = Target(server, ns)
    target.populate()
    await target.check()
    return target
