"""`make demo`: a crash and then a partition, as `kubectl get` shows them, until Ctrl-C."""

import asyncio
import contextlib
import signal
import sys

from sandbox.cluster import Cluster, running_cluster
from sandbox.namespace import Namespace
from sandbox.server import Pulsegate, install_chart, install_crds, start_agent
from sandbox.tools import BIN

INTERVAL = 1
NAMES = [f"orders-{number}" for number in range(1, 9)]
CLEAR_SCREEN = "\033[H\033[J"


class Screen:
    def __init__(self, ns: Namespace, url: str) -> None:
        self._ns = ns
        self._hints = (
            f"The dashboard is at {url}/\n"
            "Look for yourself, from another terminal:\n"
            f"  export KUBECONFIG={ns.cluster.kubeconfig} PATH={BIN}:$PATH\n"
            f"  kubectl -n {ns.name} describe serviceinstance {NAMES[0]}\n"
            f"  curl {url}/v1/namespaces/{ns.name}/services/orders\n"
            "Ctrl-C stops and removes it all.\n"
        )
        if not sys.stdout.isatty():
            print(self._hints)

    async def show(self, story: str, seconds: float) -> None:
        """Redraw a terminal all the while. Anything else gets the scene's last frame."""
        loop = asyncio.get_running_loop()
        end = loop.time() + seconds
        while True:
            tables = [await self._ns.kubectl("get", kind) for kind in ("serviceregistry", "si")]
            frame = "\n".join([f"{story}\n", *tables])
            if sys.stdout.isatty():
                print(f"{CLEAR_SCREEN}{frame}\n{self._hints}", end="", flush=True)
            if loop.time() >= end:
                break
            await asyncio.sleep(0.4)
        if not sys.stdout.isatty():
            print(frame, flush=True)


async def play(ns: Namespace, url: str, cleanup: contextlib.ExitStack) -> None:
    screen = Screen(ns, url)
    for number, name in enumerate(NAMES, 1):
        await ns.declare(name, address=f"203.0.113.{number}", lease={"intervalSeconds": INTERVAL})
    await screen.show("Eight instances are applied. Until they beat, they are Pending.", 3)
    agents = [start_agent(ns.cluster.folder, url, ns.name, name) for name in NAMES]
    for agent in agents:
        cleanup.callback(agent.stop)
    await ns.all_healthy(len(NAMES))
    crashes, cut_off = NAMES[0], agents[4:]
    while True:
        await screen.show("A `pulsegate agent` beats for each, every second.", 4)
        agents[0].stop()
        await screen.show(f"{crashes} crashes. Alone, it is Unhealthy after 3 s...", 4)
        await screen.show("...and Evicted after 6 s.", 4)
        agents[0].start()
        await screen.show(f"{crashes} starts again. One beat brings it back.", 4)
        for agent in cut_off:
            agent.freeze()
        await screen.show(
            "A partition cuts off half of them. That is no crash: all stay Ready.", 10
        )
        for agent in cut_off:
            agent.thaw()
        await screen.show("The partition heals. No caller lost an instance.", 5)


async def main(cluster: Cluster) -> None:
    await install_crds(cluster)
    ns = await Namespace.create(cluster, "shop")
    await install_chart(ns, anonymous=True, refreshRate=10)
    operator = await Pulsegate.from_release(ns)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(operator.stop)
        await operator.ready()
        await play(ns, operator.url, cleanup)


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    print("Starting a private etcd and kube-apiserver on loopback...", flush=True)
    with contextlib.suppress(KeyboardInterrupt), running_cluster() as cluster:
        asyncio.run(main(cluster))
