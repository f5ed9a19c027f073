"""The chart's alerts, its Grafana dashboard and the runbook, with promtool and Prometheus."""

import json
import re
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import aiohttp
import pytest
import yaml

from sandbox import ROOT
from sandbox.fleet import Fleet
from sandbox.replicas import running_replicas
from sandbox.server import CHART, install_chart
from tests.interop import builds
from tests.interop.test_prometheus import start_prometheus
from tests.support import BRISK, becomes

CASES = yaml.safe_load(Path(__file__).with_name("alerts.yaml").read_text())
RUNBOOK = (ROOT / "docs" / "runbook.md").read_text()
NAMES = [f"i{number}" for number in range(10)]
CUT, REST = NAMES[:5], NAMES[5:]


def promtool(*arguments, stdin=None):
    # pytest shows what it printed.
    subprocess.run([builds.promtool(), *arguments], input=stdin, check=True)


@pytest.fixture
def rule_file(tmp_path):
    return tmp_path / "rules.yaml"


@pytest.fixture
async def alerts(ns, rule_file):
    """As Helm renders them, by name. They are in `rule_file` too."""
    manifest = await ns.cluster.run(
        *("helm", "template", "pulsegate", CHART, "-n", ns.name),
        *("--set=monitoring.prometheusRule.enabled=true", "-s", "templates/prometheusrule.yaml"),
    )
    spec = yaml.safe_load(manifest)["spec"]
    rule_file.write_text(json.dumps(spec))
    return {rule["alert"]: rule for group in spec["groups"] for rule in group["rules"]}


def test_each_alert_has_an_entry_in_the_runbook(alerts):
    headings = re.findall(r"^## (Pulsegate\w+)$", RUNBOOK, re.MULTILINE)
    links = {name: alert["annotations"]["runbook_url"] for name, alert in alerts.items()}
    assert links == {heading: f"docs/runbook.md#{heading.lower()}" for heading in headings}


def input_series(case, job, namespace):
    scope = f'{{job="{job}", namespace="{namespace}", '
    return [
        {"series": re.sub("^(?!up{)", "pulsegate_", name).replace("{", scope), "values": values}
        for name, values in case.items()
    ]


def test_each_alert_fires_when_it_should_and_only_for_its_own_release(ns, alerts, rule_file):
    promtool("check", "rules", "--lint-fatal", rule_file)
    assert CASES.keys() == alerts.keys()

    def beside_neighbours(ours, theirs):
        return [
            *input_series(ours, "pulsegate", ns.name),
            *input_series(theirs, "other", ns.name),
            *input_series(theirs, "pulsegate", "other"),
        ]

    tests = []
    for name, case in CASES.items():
        firing = {
            "exp_labels": alerts[name]["labels"] | case.get("labels", {}),
            "exp_annotations": alerts[name]["annotations"] | {"summary": case["summary"]},
        }
        ever_fired = f'count_over_time(ALERTS{{alertname="{name}", alertstate="firing"}}[1h])'
        tests += [
            {
                "input_series": beside_neighbours(case["fires"], case["calm"]),
                "alert_rule_test": [
                    {"eval_time": "40m", "alertname": name, "exp_alerts": [firing]}
                ],
            },
            {
                "input_series": beside_neighbours(case["calm"], case["fires"]),
                "promql_expr_test": [{"eval_time": "40m", "expr": ever_fired, "exp_samples": []}],
            },
        ]
    file = rule_file.with_name("tests.yaml")
    tests = [{"interval": "1m", **test} for test in tests]
    file.write_text(json.dumps({"rule_files": [rule_file.name], "tests": tests}))
    promtool("test", "rules", file)


@pytest.fixture
async def replicas(ns, standalone, supervise):
    # With nothing to send, any server that lists applications will do for an Eureka peer.
    await install_chart(ns, eureka={"peers": [standalone.url]})
    async with running_replicas(ns, 2) as replicas:
        for process in replicas.processes:
            supervise(process)
        yield replicas


@pytest.fixture
async def fleet(ns, replicas):
    headers = {"Authorization": f"Bearer {await ns.token()}"}
    async with Fleet((await replicas.follower()).process.url, ns.name, headers) as fleet:
        yield fleet


@pytest.fixture
async def query(ns, replicas, alerts, rule_file, tmp_path, keep):
    """Asks a Prometheus that has the alerts, and labels the replicas as a ServiceMonitor would."""
    labels = {"namespace": ns.name, "service": "pulsegate", "endpoint": "http"}
    targets = [
        {"targets": [f"127.0.0.1:{each.port}"], "labels": labels | {"pod": f"pod-{each.port}"}}
        for each in replicas.processes
    ]
    prometheus = start_prometheus(
        tmp_path,
        keep,
        **{"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}},
        scrape_configs=[{"job_name": "pulsegate", "static_configs": targets}],
        rule_files=[str(rule_file)],
    )

    async def query(expression):
        answer = await prometheus.get("/api/v1/query?" + urlencode({"query": expression}))
        results = answer["data"]["result"] if answer else []
        return [each["metric"] for each in results if each["value"][1] != "NaN"]

    return query


def unanswered(query, expressions):
    async def read():
        return [each for each in expressions if not await query(each)]

    return read


async def test_a_calm_installation_fills_the_dashboard_and_raises_no_alert(
    ns, replicas, fleet, alerts, query
):
    await becomes(unanswered(query, ["count(rate(pulsegate_sweeps_total[1m])) == 2"]), [])
    conditions = [alert["expr"] for alert in alerts.values()]
    await becomes(unanswered(query, conditions), conditions)

    for name in NAMES:
        await fleet.join(name, 0.5, lease={"timeoutSeconds": 60})
    # Only a namespace in trouble has a series of its own.
    await ns.kubectl("delete", f"role/pulsegate:{ns.name}:secrets")
    await becomes(unanswered(query, [alerts["PulsegateNamespaceDegraded"]["expr"]]), [])
    dashboard = json.loads((CHART / "monitoring" / "dashboard.json").read_text())
    queries = [
        target["expr"]
        .replace("$job", "pulsegate")
        .replace("$namespace", ns.name)
        .replace("$__rate_interval", "1m")
        for panel in dashboard["panels"]
        for target in panel["targets"]
    ]
    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        queries.append(f"{series.replace('$namespace', ns.name)} and on ({label}) up")
    await becomes(unanswered(query, queries), [])

    selectors = re.findall(r"\w+\{.*?\}", " ".join(conditions))
    await becomes(unanswered(query, selectors), [])
    # A label that is grouped by, but not there, would fail silently.
    for expression in conditions + queries:
        for labels, selector in re.findall(r"by \((.+?)\).*?(\w+\{.*?\})", expression):
            assert set(labels.split(", ")) <= (await query(selector))[0].keys(), expression

    for process in replicas.processes:
        async with aiohttp.request("GET", f"{process.url}/metrics", raise_for_status=True) as page:
            promtool("check", "metrics", stdin=await page.read())


async def test_a_partition_raises_the_alert_and_the_runbook_ends_it(ns, fleet, query):
    async def alerted():
        raised = await query('ALERTS{alertname="PulsegateSelfPreservation"}')
        return {each["instance_namespace"] for each in raised}

    async def cut_off(*names):
        fleet.silence(*names)
        await becomes(alerted, {ns.name})

    switch_off, switch_on = re.findall(r"^kubectl .* patch serviceregistry .*", RUNBOOK, re.M)
    for name in NAMES:
        await fleet.join(name, 0.5, lease=BRISK)
    await cut_off(*CUT)
    assert await fleet.discover() == set(NAMES)

    await ns.cluster.run("env", f"APPS={ns.name}", "sh", "-uc", switch_off)
    await becomes(fleet.discover, set(REST))
    await becomes(alerted, set())

    await ns.cluster.run("env", f"APPS={ns.name}", "sh", "-uc", switch_on)
    await cut_off(*REST)
