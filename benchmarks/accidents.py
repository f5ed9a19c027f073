"""The accident drill at full length: `python -m benchmarks.accidents [MINUTES [SEED]]`.

Half of the time the chart serves all namespaces, and half of it a list of them.
"""

import asyncio
import sys
import time
from collections import Counter

from sandbox.accidents.drill import Outcome, Reach, endless, running_drill
from sandbox.accidents.site import running_site
from sandbox.cluster import Cluster, running_cluster
from sandbox.server import install_crds

MAX_DELAY = 2.0
MAX_RECOVERY = 15.0


def misses(outcome: Outcome) -> list[str]:
    missed = outcome.broken_promises()
    if Reach.SHARED not in outcome.scenario.reach:
        slowest = outcome.bystander.slowest.items()
        missed += [f"{what} took {took:.1f} s" for what, took in slowest if took >= MAX_DELAY]
    if outcome.recovery > MAX_RECOVERY:
        missed.append(f"recovery took {outcome.recovery:.1f} s")
    return missed


async def play(cluster: Cluster, seconds: float, seed: int, *, listed: bool) -> list[Outcome]:
    outcomes, deadline = [], time.monotonic() + seconds
    async with running_site(cluster, listed=listed) as site, running_drill(site) as drill:
        for scenario, duration in endless(seed, listed=listed):
            logged = [len(process.log) for process in site.serving]
            outcomes.append(outcome := await drill.play(scenario, duration))
            print(row(f"{scenario.name}, {duration} s", [outcome]), file=sys.stderr)
            if missed := misses(outcome):
                logs = (each.log[start:] for each, start in zip(site.serving, logged, strict=True))
                print(missed, *logs, sep="\n", file=sys.stderr)
            if time.monotonic() > deadline:
                break
        for process in site.serving:
            process.check_running()
    return outcomes


def row(name: str, outcomes: list[Outcome]) -> str:
    seen = [outcome.bystander for outcome in outcomes]
    failures = sum((each.failures for each in seen), Counter[str]())
    slowest = max(took for each in seen for took in each.slowest.values())
    figures = (
        name,
        len(outcomes),
        f"{sum(each.requests for each in seen):,}",
        ", ".join(f"{count} {what}" for what, count in sorted(failures.items())) or 0,
        sum(len(each.bystander.unlisted | each.tenant.unlisted) for each in outcomes),
        "" if Reach.SHARED in outcomes[0].scenario.reach else f"{slowest:.2f} s",
        f"{max(outcome.recovery for outcome in outcomes):.1f} s",
    )
    return f"| {' | '.join(map(str, figures))} |"


async def main(cluster: Cluster, minutes: int = 30, seed: int = 1) -> bool:
    await install_crds(cluster)
    outcomes = [
        *await play(cluster, minutes * 30, seed, listed=False),
        *await play(cluster, minutes * 30, seed + 1, listed=True),
    ]
    print("| Accident | Times | Requests | Failed | Unlisted | Slowest write | Recovery |")
    print("|---" * 7 + "|")
    kinds = {(Reach.SHARED in each.scenario.reach, each.scenario.name) for each in outcomes}
    for _, name in sorted(kinds):
        print(row(name, [each for each in outcomes if each.scenario.name == name]))
    return not any(map(misses, outcomes))


if __name__ == "__main__":
    with running_cluster() as cluster:
        sys.exit(not asyncio.run(main(cluster, *map(int, sys.argv[1:]))))
