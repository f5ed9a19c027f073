"""Memory through 20 minutes of churn, while watchers of every protocol come and go."""

import asyncio
import contextlib
import itertools
import random

from benchmarks.eureka import AS_JAVA, PER_APP, instance
from benchmarks.pacing import paced
from benchmarks.staging import PASSWORD, USERNAME, play, report, serving
from sandbox.cluster import Cluster
from sandbox.eureka import Eureka
from sandbox.fleet import Fleet
from sandbox.nacos import Channel, Nacos

SIZE, MINUTES, WATCHERS = 5000, 20, 100
REPLACED_PER_SECOND = SIZE / 10 / 60
# So that names do not grow longer as the run goes on.
FIRST = 10**9


async def churn(eureka: Eureka) -> None:
    """Every other one deregisters, and the rest fall silent."""
    for number in itertools.count(FIRST):
        new, old = instance(number), instance(number - SIZE)
        await eureka.call("POST", f"/apps/{new['app']}", json={"instance": new})
        if number < FIRST + SIZE:
            continue
        if number % 2:
            await eureka.on("DELETE", old["instanceId"], app=old["app"])
        else:
            old["leaseInfo"] = {"renewalIntervalInSecs": 1, "durationInSecs": 2}
            await eureka.call("POST", f"/apps/{old['app']}", json={"instance": old})
        await asyncio.sleep(1 / REPLACED_PER_SECOND)


async def keep_watching(seed: int, fleet: Fleet, nacos_port: int, token: str) -> None:
    chance = random.Random(seed)
    while True:
        service = f"app-{FIRST // PER_APP + chance.randrange(3 * SIZE // PER_APP)}"
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(chance.uniform(1, 20)):
                if seed % 4:
                    async with fleet.watch(service) as stream:
                        async for _ in stream.content.iter_any():
                            pass
                async with Channel(nacos_port, token) as channel:
                    await channel.call(
                        "SubscribeServiceRequest", subscribe=True, serviceName=service
                    )
                    await channel.ended.wait()


async def main(cluster: Cluster) -> None:
    async with serving(cluster) as (ns, server, login):
        async with Nacos(server.nacos_port) as nacos:
            token = (await nacos.log_in(USERNAME, PASSWORD)).body["accessToken"]
        pages = ("/eureka/apps/delta", "/eureka/apps", "/", "/metrics")
        async with (
            Eureka(f"{server.url}/eureka", login) as eureka,
            Fleet(server.url, ns.name, login) as fleet,
            paced(2, lambda n: ("GET", server.url + pages[n % 4], None), login | AS_JAVA) as reads,
            asyncio.TaskGroup() as tasks,
        ):
            watchers = (keep_watching(n, fleet, server.nacos_port, token) for n in range(WATCHERS))
            running = [tasks.create_task(job) for job in (churn(eureka), *watchers)]
            sizes = []
            for _ in range(MINUTES // 2):
                await asyncio.sleep(120)
                sizes.append(f"{server.megabytes:.0f}")
            for task in running:
                task.cancel()
        assert reads.statuses.keys() == {200}
        report(f"{MINUTES} minutes of churn: MB after every 2", ", ".join(sizes))


if __name__ == "__main__":
    play(main)
