"""Prometheus's service discovery, against a standalone server."""

import json

import pytest

from sandbox.process import Process, free_port
from tests.interop import builds
from tests.interop.clients import ODD_METADATA, Client, add
from tests.support import becomes

LABEL = "__meta_eureka_app_instance_"


def start_prometheus(folder, keep, **config):
    file, port = folder / "prometheus.yml", free_port()
    file.write_text(json.dumps(config))
    command = [
        builds.prometheus(),
        f"--config.file={file}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address=127.0.0.1:{port}",
        f"--web.external-url=http://127.0.0.1:{port}",
    ]
    return Client(keep(Process(command, folder / "prometheus.log")), port)


@pytest.fixture
def prometheus(standalone, tmp_path, keep):
    job = {
        "job_name": "eureka",
        "eureka_sd_configs": [
            {"server": f"{standalone.url}/namespaces/shop/eureka", "refresh_interval": "1s"}
        ],
        # It finds every target and scrapes none.
        "relabel_configs": [{"action": "drop", "source_labels": ["job"], "regex": ".*"}],
    }
    return start_prometheus(tmp_path, keep, scrape_configs=[job])


async def test_prometheus_follows_its_targets_even_with_an_odd_one(prometheus, api):
    targets = {}

    async def ids():
        targets.clear()
        if answer := await prometheus.get("/api/v1/targets"):
            labels = (each["discoveredLabels"] for each in answer["data"]["droppedTargets"])
            targets.update({each[LABEL + "id"]: each for each in labels})
        return set(targets)

    await add(api, "plain", metadata={"zone": "west"})
    await add(api, "odd", address="203.0.113.10", metadata=ODD_METADATA)
    await becomes(ids, {"plain", "odd"})
    assert targets["plain"]["__address__"] == "203.0.113.9:8080"
    assert targets["plain"]["__meta_eureka_app_name"] == "ORDERS"
    assert targets["plain"][LABEL + "status"] == "UP"
    assert targets["plain"][LABEL + "metadata_zone"] == "west"
    for key in ("greeting", "large"):
        assert targets["odd"][f"{LABEL}metadata_{key}"] == ODD_METADATA[key]

    await api.deregister("plain")
    await becomes(ids, {"odd"})
