"""`make demo`: a crash and then a partition, as `kubectl get` shows them, until Ctrl-C."""

import asyncio
import contextlib
import signal
import sys

from sandbox.cluster import Cluster, running_cluster
from sandbox.fleet import Fleet
from sandbox.namespace import Namespace
from sandbox.server import Pulsegate, install_chart, install_crds
from sandbox.tools import BIN

INTERVAL = 1
NAMES = [f"orders-{number}" for number in range(1, 9)]
CLEAR_SCREEN = "\033[H\033[J"


class Screen:
    def __init__(self, ns: Namespace, url: str) -> None:
        self._ns = ns
        self._hints = (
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


async def play(ns: Namespace, fleet: Fleet, screen: Screen) -> None:
    for number, name in enumerate(NAMES, 1):
        await ns.declare(name, address=f"203.0.113.{number}", lease={"intervalSeconds": INTERVAL})
    await screen.show("Eight instances are applied. Until they beat, they are Pending.", 3)
    crashes, cut_off = NAMES[0], NAMES[4:]
    for name in NAMES:
        fleet.keep_beating(name, INTERVAL)
    while True:
        await screen.show("Each sends a heartbeat every second.", 4)
        fleet.silence(crashes)
        await screen.show(f"{crashes} crashes. Alone, it is Unhealthy after 3 s...", 4)
        await screen.show("...and Evicted after 6 s.", 4)
        fleet.keep_beating(crashes, INTERVAL)
        await screen.show(f"{crashes} starts again. One beat brings it back.", 4)
        fleet.silence(*cut_off)
        await screen.show(
            "A partition cuts off half of them. That is no crash: all stay Ready.", 10
        )
        for name in cut_off:
            fleet.keep_beating(name, INTERVAL)
        await screen.show("The partition heals. No caller lost an instance.", 5)


async def main(cluster: Cluster) -> None:
    await install_crds(cluster)
    ns = await Namespace.create(cluster, "shop")
    await install_chart(ns, anonymous=True, refreshRate=10)
    operator = await Pulsegate.from_release(ns)
    try:
        await operator.ready()
        async with Fleet(operator.url, ns.name) as fleet:
            await play(ns, fleet, Screen(ns, operator.url))
    finally:
        operator.stop()


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    print("Starting a private etcd and kube-apiserver on loopback...", flush=True)
    with contextlib.suppress(KeyboardInterrupt), running_cluster() as cluster:
        asyncio.run(main(cluster))
