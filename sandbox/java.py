"""Builds and runs Java programs, such as the real Eureka server. It needs Maven and a JDK 17."""

import contextlib
import shlex
from functools import cache
from pathlib import Path

import aiohttp

from sandbox import ROOT
from sandbox.building import build
from sandbox.process import Process, free_port, until

BUILDS = ROOT / ".tools" / "java"
SMALL_JVM = ("-Xmx128m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
# Spring Boot's versions, each with its Spring Cloud.
SPRING = {"4.2.0": "2026.0.0", "3.5.16": "2025.0.0", "2.7.18": "2021.0.9"}


@cache
def build_jar(project: Path, variant: str = "", *flags: str) -> Path:
    """Build a copy of a Maven project whose final name is `app`."""
    script = shlex.join(["mvn", "--batch-mode", "--quiet", *flags, "package"])
    return build(project, BUILDS / f"{project.name}{variant}", script) / "target" / "app.jar"


def spring_client(boot: str) -> Path:
    versions = f"-Dboot.version={boot}", f"-Dcloud.version={SPRING[boot]}"
    return build_jar(ROOT / "sandbox" / "spring-client", f"-{boot}-{SPRING[boot]}", *versions)


class SpringApp(Process):
    """A Spring Boot application on loopback, which can look up no name but localhost."""

    def __init__(self, jar: Path, folder: Path, properties: dict[str, object], *jvm: str) -> None:
        self.port = int(str(properties.get("server.port") or free_port()))
        self.url = f"http://{properties.get('server.address', '127.0.0.1')}:{self.port}"
        hosts = folder / "hosts"
        hosts.write_text("127.0.0.1 localhost\n")
        on_loopback = {
            "server.address": "127.0.0.1",
            "server.port": self.port,
            "spring.cloud.inetutils.ignored-interfaces": ".*",
            "eureka.instance.hostname": "127.0.0.1",
            "eureka.instance.ip-address": "127.0.0.1",
        }
        flags = (f"--{name}={value}" for name, value in (on_loopback | properties).items())
        command = ["java", f"-Djdk.net.hosts.file={hosts}", *jvm, "-jar", str(jar), *flags]
        super().__init__(command, folder / f"spring-{self.port}.log")

    async def answers(self, path: str) -> None:
        async def check() -> bool:
            self.check_running()
            with contextlib.suppress(aiohttp.ClientError):
                async with aiohttp.request("GET", self.url + path) as response:
                    return response.ok
            return False

        await until(check, timeout=180)


def start_eureka(
    folder: Path,
    properties: dict[str, object] | None = None,
    heap: str = "256m",
    alone: bool = True,
) -> SpringApp:
    """The real Eureka server, with its default settings."""
    by_itself: dict[str, object] = {
        "eureka.client.register-with-eureka": "false",
        "eureka.client.fetch-registry": "false",
        # Its list of peers. The default names localhost:8761, which may be someone else's.
        "eureka.client.service-url.defaultZone": "http://127.0.0.1:${server.port}/eureka/",
    }
    jar = build_jar(ROOT / "sandbox" / "eureka-server")
    properties = (by_itself if alone else {}) | (properties or {})
    return SpringApp(jar, folder, properties, f"-Xms{heap}", f"-Xmx{heap}")
