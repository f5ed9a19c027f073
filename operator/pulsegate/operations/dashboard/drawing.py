"""The templates, and the ways in which they write numbers and times."""

from datetime import UTC, datetime

from jinja2 import Environment, PackageLoader, StrictUndefined

from pulsegate.errors import Refusal
from pulsegate.operations.dashboard.query import LAST_PAGE, Protocol, link
from pulsegate.operations.survey import Health
from pulsegate.registry.nacos_spec import OPEN_PARTITION


def _span(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {
    "Health": Health,
    "Protocol": Protocol,
    "OPEN_PARTITION": OPEN_PARTITION,
    "LAST_PAGE": LAST_PAGE,
    "link": link,
}
_templates.filters |= {
    "count": "{:,}".format,
    "number": "{:g}".format,
    "span": _span,
    "utc": lambda seconds: datetime.fromtimestamp(seconds, UTC),
}


def page(template: str, **facts: object) -> str:
    return _templates.get_template(f"{template}.html").render(facts)


def refusal(refused: Refusal) -> str:
    return page("refusal", status=refused.status, message=str(refused))
