"""Eureka's protocol by hand, for pulsegate and for the real server alike."""

from typing import Any, Self
from urllib.parse import quote

import orjson
from yarl import URL

from sandbox.fleet import Answer, session_from

JSON = {"Accept": "application/json"}
MY_OWN = {"@class": "com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo", "name": "MyOwn"}


def record(instance_id: str, app: str = "ORDERS", **fields: Any) -> dict[str, Any]:
    """What a Spring client sends."""
    url = "http://orders.example:8080/"
    return {
        "instanceId": instance_id,
        "hostName": "orders.example",
        "app": app,
        "ipAddr": "203.0.113.10",
        "status": "UP",
        "overriddenStatus": "UNKNOWN",
        "port": {"$": 8080, "@enabled": "true"},
        "securePort": {"$": 443, "@enabled": "false"},
        "countryId": 1,
        "dataCenterInfo": MY_OWN,
        "leaseInfo": {"renewalIntervalInSecs": 600, "durationInSecs": 1800},
        "metadata": {"management.port": "8080", "zone": "a"},
        "homePageUrl": url,
        "statusPageUrl": url + "actuator/info",
        "healthCheckUrl": url + "actuator/health",
        "vipAddress": app.lower(),
        "secureVipAddress": app.lower(),
        "lastDirtyTimestamp": "1700000000000",
    } | fields


def instances(document: Any) -> dict[str, Any]:
    """The records in a JSON list of applications, by id."""
    apps = document["applications"]["application"]
    return {each["instanceId"]: each for app in apps for each in app["instance"]}


class Eureka:
    def __init__(
        self, url: str, headers: dict[str, str] | None = None, source: str | None = None
    ) -> None:
        self._url = url
        self._session = session_from(source, headers)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def call(self, method: str, path: str, **options: Any) -> Answer:
        """The path goes as it is written. The body is parsed if it is JSON."""
        options.setdefault("headers", JSON)
        url = URL(self._url + path, encoded=True)
        async with self._session.request(method, url, **options) as response:
            body = await response.read()
        # Eureka labels its bare error messages as JSON too.
        is_json = body.startswith(b"{")
        return Answer(response.status, orjson.loads(body) if is_json else body)

    async def register(self, instance_id: str, app: str = "ORDERS", **fields: Any) -> Answer:
        body = {"instance": record(instance_id, app, **fields)}
        return await self.call("POST", f"/apps/{quote(app)}", json=body)

    async def on(
        self, method: str, instance_id: str, rest: str = "", app: str = "ORDERS"
    ) -> Answer:
        return await self.call(method, f"/apps/{quote(app)}/{quote(instance_id, safe=':')}{rest}")

    async def get(self, instance_id: str, app: str = "ORDERS") -> Any:
        return (await self.on("GET", instance_id, app=app)).body["instance"]

    async def statuses(self, path: str = "/apps") -> dict[str, str]:
        listed = instances((await self.call("GET", path)).body)
        return {instance_id: each["status"] for instance_id, each in listed.items()}
