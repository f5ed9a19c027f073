"""Another server that speaks Eureka's protocol, as its client."""

from typing import Any, Self

import aiohttp
import orjson
from yarl import URL

JSON = {"Accept": "application/json", "Content-Type": "application/json"}
LIST_TIMEOUT = 60.0


class Failure(Exception):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Remote:
    def __init__(self, url: str, headers: dict[str, str]) -> None:
        given = URL(url)
        # From here on the URL holds no password, so no error or log can.
        self._url = given.with_user(None)
        self.host = given.host or ""
        self.name = str(self._url.origin())
        if given.user:
            login = aiohttp.encode_basic_auth(given.user, given.password or "")
            headers = headers | {"Authorization": login}
        self._headers = JSON | headers

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(headers=self._headers)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def records(self) -> list[dict[str, Any]]:
        document = await self.call("GET", "apps/")
        try:
            apps = document["applications"]["application"]
            return [{**each} for app in apps for each in app["instance"]]
        except (KeyError, TypeError):
            raise Failure("its answer is no list of applications") from None

    async def call(
        self, method: str, path: str, body: object = None, timeout: float = LIST_TIMEOUT
    ) -> dict[str, Any]:
        try:
            async with self._session.request(
                method,
                self._url / path,
                data=orjson.dumps(body) if body else None,
                # Eureka would not unpack a batch, and its own answers to one are small.
                headers={"Accept-Encoding": "identity" if body else "gzip"},
                timeout=aiohttp.ClientTimeout(timeout),
                allow_redirects=False,
            ) as response:
                answer = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise Failure(str(error) or f"no answer in {timeout:g} s") from None
        if response.status != 200:
            words = answer[:300].decode(errors="replace")
            raise Failure(f"it answers {response.status} to {path}: {words!r}", response.status)
        try:
            return {**orjson.loads(answer)}
        except (ValueError, TypeError):
            raise Failure(f"its answer to {path} is not Eureka's JSON") from None
