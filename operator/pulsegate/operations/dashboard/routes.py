"""Who may look at what, and which replica draws it: the leader, as only it has every beat."""

from importlib.resources import files
from typing import Any

from aiohttp import web

from pulsegate.errors import Refusal, Unavailable
from pulsegate.gateway.access.door import Door
from pulsegate.gateway.store import Store
from pulsegate.links.questions import Questions
from pulsegate.operations.dashboard import drawing
from pulsegate.operations.dashboard.pages import Pages
from pulsegate.operations.dashboard.query import Query
from pulsegate.registry.problems import understood
from pulsegate.registry.sharing import Scope, Sharing
from pulsegate.replicas.follower import Follower
from pulsegate.web.router import HEADERS_BY_STATUS, Route

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "connect-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
MOST_AT_ONCE = 16
STATIC = {"style.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}


class Dashboard:
    def __init__(
        self, store: Store, door: Door, sharing: Sharing, pages: Pages, questions: Questions
    ) -> None:
        self._replica = store.replica
        self._door = door
        self._sharing = sharing
        self._pages = pages
        self._drawing = 0
        self._questions = questions
        questions.answerers["page"] = self._draw

    def routes(self) -> list[Route]:
        return [Route("GET", "/", self._page), *map(_static, STATIC)]

    async def _page(self, request: web.BaseRequest) -> web.Response:
        try:
            homes = await self._door.admit_onlooker(request)
            query = understood(Query.model_validate, dict(request.query))
        except Refusal as refusal:
            return _html(refusal.status, drawing.refusal(refusal))
        names = None if homes is None else self._sharing.scope_of_all(homes).names
        asked = (
            None if names is None else sorted(names),
            query.model_dump(mode="json", exclude_none=True),
        )
        role, leader, page = self._replica.role, self._replica.term.leader, None
        if leader and isinstance(role, Follower) and role.hears_leader:
            page = await self._questions.ask(leader, "page", *asked)
        return _html(*(page or await self._draw(*asked)))

    async def _draw(self, names: list[str] | None, query: dict[str, Any]) -> tuple[int, str]:
        scope = Scope(None if names is None else frozenset(names))
        try:
            if self._drawing >= MOST_AT_ONCE:
                raise Unavailable("too many pages are being drawn: try again")
            self._drawing += 1
            try:
                return await self._pages.draw(scope, Query.model_validate(query))
            finally:
                self._drawing -= 1
        except Refusal as refusal:
            return refusal.status, drawing.refusal(refusal)


def _html(status: int, page: str) -> web.Response:
    headers = HEADERS | HEADERS_BY_STATUS.get(status, {})
    return web.Response(text=page, status=status, headers=headers, content_type="text/html")


def _static(name: str) -> Route:
    body = (files(__package__) / "static" / name).read_bytes()

    async def send(_: web.BaseRequest) -> web.Response:
        return web.Response(body=body, content_type=STATIC[name], charset="utf-8", headers=HEADERS)

    return Route("GET", f"/static/{name}", send)
