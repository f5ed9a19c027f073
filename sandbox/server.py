"""pulsegate itself as a process on loopback: standalone, or as the chart would run it."""

import contextlib
import json
import secrets
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from sandbox import ROOT
from sandbox.cluster import Cluster
from sandbox.namespace import Namespace
from sandbox.process import Process, free_port, until

CHART = ROOT / "charts" / "pulsegate"


class Pulsegate(Process):
    def __init__(
        self,
        folder: Path,
        flags: Sequence[str],
        kubeconfig: Path | None = None,
        *,
        port: int | None = None,
        module: str = "pulsegate",
        **env: str,
    ) -> None:
        self.port = port or free_port()
        scheme = "https" if any(flag.startswith("--tls-dir") for flag in flags) else "http"
        self.url = f"{scheme}://127.0.0.1:{self.port}"
        command = [sys.executable, "-m", module, "serve", *flags]
        self.nacos_port = free_port(1000)
        if any(flag.startswith("--nacos-port") for flag in flags):
            command.append(f"--nacos-port={self.nacos_port}")
        super().__init__(
            [*command, "--host=127.0.0.1", f"--port={self.port}"],
            folder / f"pulsegate-{secrets.token_hex(4)}.log",
            {"KUBECONFIG": str(kubeconfig or folder / "no-cluster"), **env},
        )

    @classmethod
    async def from_release(
        cls, namespace: Namespace, *more: str, api_url: str | None = None, **options: Any
    ) -> Self:
        """Do what a kubelet would for the chart's Deployment: its flags, under its account."""
        cluster = namespace.cluster
        path = f"/apis/apps/v1/namespaces/{namespace.name}/deployments/pulsegate"
        pod = (await cluster.call("GET", path))["spec"]["template"]["spec"]
        token = await namespace.token(pod["serviceAccountName"], audience=None)
        _, *flags = (
            flag.replace("$(POD_IP)", "127.0.0.1") for flag in pod["containers"][0]["args"]
        )
        kubeconfig = cluster.write_kubeconfig(secrets.token_hex(4), token, api_url)
        return cls(cluster.folder, [*flags, *more], kubeconfig, **options)

    async def readiness(self) -> str:
        """The answer of /readyz, or nothing if it is not listening yet."""
        self.check_running()
        with contextlib.suppress(aiohttp.ClientError):
            async with (
                aiohttp.ClientSession() as session,
                session.get(f"{self.url}/readyz", ssl=False) as response,
            ):
                return (await response.text()).strip()
        return ""

    async def metrics(self) -> dict[str, float]:
        """By name without its prefix, and then the labels' values in the order of their names."""
        async with aiohttp.request("GET", f"{self.url}/metrics") as response:
            families = text_string_to_metric_families(await response.text())
        return {
            " ".join(
                [sample.name.removeprefix("pulsegate_"), *sample.labels.values()]
            ): sample.value
            for family in families
            for sample in family.samples
        }

    async def ready(self) -> None:
        async def is_ready() -> bool:
            return await self.readiness() == "ok"

        try:
            await until(is_ready, timeout=120)
        except TimeoutError:
            raise TimeoutError(f"pulsegate is not ready:\n{self.log[-3000:]}") from None


def start_agent(
    folder: Path, url: str, namespace: str, name: str, *flags: str, **env: str
) -> Process:
    command = [sys.executable, "-m", "pulsegate", "agent", f"--server={url}", "--service=orders"]
    command += [f"--namespace={namespace}", f"--name={name}", *flags]
    return Process(command, folder / f"agent-{secrets.token_hex(4)}.log", env)


async def make_certificate(cluster: Cluster, folder: Path) -> Path:
    folder.mkdir()
    await cluster.run(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=pulsegate"),
        *("-addext", "subjectAltName=IP:127.0.0.1"),
        *("-keyout", folder / "tls.key", "-out", folder / "tls.crt"),
    )
    return folder


async def install_crds(cluster: Cluster) -> None:
    await cluster.run("kubectl", "apply", "-f", ROOT / "crds")
    await cluster.run("kubectl", "wait", "--for=condition=Established", "-f", ROOT / "crds")


async def install_chart(namespace: Namespace, **values: Any) -> str:
    """Install or upgrade a release that serves its own namespace, on CRDs that are there."""
    values = {
        "namespaces": [namespace.name],
        "crds": {"enabled": False},
        "drainSeconds": 0,
    } | values
    values.setdefault("gateInjection", {"enabled": False})
    return await namespace.cluster.run(
        *("helm", "upgrade", "--install", "pulsegate", CHART, "-n", namespace.name, "-f", "-"),
        stdin=json.dumps(values),
    )
