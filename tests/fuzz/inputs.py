"""Good requests, each spoilt in a few places, so that most get past the first check."""

import json
import os
from typing import NamedTuple
from urllib.parse import quote

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from pulsegate.protocols.eureka.decode import KEPT_AS_SENT
from pulsegate.protocols.nacos import payload
from pulsegate.protocols.nacos.records import DELETE_TIMEOUT, INTERVAL, TIMEOUT
from sandbox.eureka import record
from sandbox.nacos import SERVICE

# FUZZ=20 tries twenty times as many cases, and other ones each time.
EFFORT = int(os.environ.get("FUZZ", "0"))


def budget(count):
    return settings(
        max_examples=count * (EFFORT or 1),
        derandomize=not EFFORT,
        database=None,
        deadline=None,
        # A server remembers earlier cases, so a failure cannot be replayed to shrink it.
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def cases(strategy, count):
    drawn = []

    @budget(count)
    @given(strategy)
    def draw(case):
        drawn.append(case)

    draw()
    return drawn


class Raw(str):
    """JSON that Python would not write."""


def nested(depth):
    return Raw("[" * depth + "]" * depth)


def as_json(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(k)}:{as_json(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(as_json, value))}]"
    return value if isinstance(value, Raw) else json.dumps(value)


def as_text(value):
    return value if isinstance(value, str) else as_json(value)


def as_bytes(value):
    return as_text(value).encode(errors="surrogatepass")


def as_xml(name, value):
    if isinstance(value, list):
        return "".join(as_xml(name, item) for item in value)
    fields = value if isinstance(value, dict) else {"$": value}
    attributes = content = ""
    for key, item in fields.items():
        text = as_text(item).replace("&", "&amp;").replace("<", "&lt;")
        if key.startswith("@"):
            attributes += f' {key[1:]}="{text}"'
        else:
            content += text if key == "$" else as_xml(key, item)
    return f"<{name}{attributes}>{content}</{name}>"


def escaped(value):
    return quote(as_bytes(value), safe="")


def as_form(fields):
    return "&".join(f"{escaped(key)}={escaped(value)}" for key, value in fields.items())


# fmt: off
WORDS = [
    "", " ", "\0", "a\0b", "\n", "a\r\nb", "\x1b", "\x7f", "\x85", "a\u2028b", "\ufeff", "\uffff",
    "\ud800", "a\udfffb", "😀", "ß", "İ", "ŉ", "ΐ", "ς", "\u212a", "²", "٣", "<a>&\"'", "]]>",
    "%", "%zz", "a/b", "..", "~1", "@class", "@a", "$", "$patch", "a:b", "_.d800", "_.0000", "_-",
    "a@@b", "@@", "a,b=c", "{{7}}", "null", "true", "false", "NaN", "-inf", "1e999", "-0", "1_0",
    "DOWN", "out_of_service", "Amazon", "Persistent", "metadata", "instanceId", "weight", "xmlns",
    "\\1",
]
ADDRESSES = [
    "203.0.113.07", "203.0.113", "203.0.113.1\n", "203.0.113.٣", "::ffff:203.0.113.1",
    "::203.0.113.1", "::ffff:0:203.0.113.1", "2001:DB8::1", "[2001:db8::1]", "2001:db8::1%eth0",
    "2001:db8:0:0:0:0:1::", "2001:db8::203.0.113.1", "2001:db8::1/64", "::", "0.0.0.0",
]
NUMBERS = [
    0, -1, 1, 65535, 65536, 2**31, -(2**31), 2**53, 2**53 + 1, 2**63, 2**64, 10**400, -0.0, 0.1,
    0.5, 0.7, 1.0005, 2.0995, 1e-7, 5e-324, 1e22, 1.7e308, 3600, 86400, 9999.999999999998,
    Raw("1e999"), Raw("NaN"), Raw("9" * 5000), "9" * 5000, "9" * 4000,
]
# fmt: on
LIMITS = [63, 128, 253, 512, 1000, 1024, 4096]

texts = st.one_of(
    st.sampled_from(WORDS),
    st.sampled_from(ADDRESSES),
    st.text(max_size=8),
    st.builds(
        lambda letter, limit, over: letter * (limit + over),
        st.sampled_from("a<ßİΐ😀"),
        st.sampled_from(LIMITS),
        st.integers(0, 1),
    ),
)
numbers = st.sampled_from(NUMBERS) | st.floats(0, 4000) | st.integers(0, 70_000)
shapes = st.sampled_from([None, True, False, [], {}, [{}], *map(nested, (150, 300, 1000))])
scalars = st.one_of(texts, numbers, shapes)
values = scalars | st.lists(scalars, max_size=2) | st.dictionaries(texts, scalars, max_size=2)


@st.composite
def _spoil(draw, good):
    """Drops, adds or replaces one field, at any depth."""
    if isinstance(good, list) and good and draw(st.integers(0, 4)):
        return [draw(_spoil(good[0])), *good[1:]]
    if isinstance(good, dict) and good and (how := draw(st.integers(0, 11))) < 11:
        key = draw(st.sampled_from(list(good)))
        if how == 10:
            return {k: v for k, v in good.items() if k != key}
        if how == 9:
            return good | {draw(texts): draw(scalars)}
        return good | {key: draw(_spoil(good[key]))}
    if isinstance(good, str | int | float) and draw(st.booleans()):
        return draw(texts if isinstance(good, str) else numbers)
    return draw(values)


@st.composite
def spoilt(draw, good):
    for _ in range(draw(st.integers(1, 2))):
        if isinstance(changed := draw(_spoil(good)), dict):
            good = changed
    return good


@st.composite
def garbled(draw, documents):
    """Now and then, with some bytes swapped for others."""
    data = as_bytes(draw(documents))
    if draw(st.integers(0, 9)) < 9:
        return data
    at = draw(st.integers(0, len(data)))
    return data[:at] + draw(st.binary(max_size=3)) + data[at + draw(st.integers(0, 3)) :]


metadata = st.dictionaries(texts, texts | numbers, max_size=3)
IP = "203.0.113.10"

NATIVE = {
    "service": "orders",
    "address": IP,
    "hostName": "orders.example",
    "ports": [{"name": "http", "port": 8080}],
    "metadata": {"zone": "a"},
    "weight": 2,
    "lease": {"intervalSeconds": 600, "timeoutSeconds": 7200, "evictAfterSeconds": 86400},
    "state": "Up",
    "instanceId": "one",
    "revision": 1,
    "eureka": {"port": 80, "countryId": 1, "vipAddress": "orders", "dataCenter": "Amazon"},
    "nacos": {"group": "DEFAULT_GROUP", "cluster": "a"},
}
EUREKA = dict.fromkeys(KEPT_AS_SENT, "a") | record("one")
AMAZON = {"name": "Amazon", "metadata": {"instance-id": "i-1"}}
NACOS = {
    "ip": IP,
    "port": 8080,
    "weight": 2,
    "healthy": True,
    "enabled": True,
    "ephemeral": True,
    "clusterName": "a",
    "instanceId": "one",
    "metadata": {INTERVAL: 600_000, TIMEOUT: 1_800_000, DELETE_TIMEOUT: 3_600_000},
}
NAMED = {"namespaceId": "public", "groupName": "DEFAULT_GROUP", "serviceName": "orders"}


@st.composite
def leases(draw):
    """On the very edge of each rule, where rounding decides."""
    interval, slip = draw(st.floats(0.5, 3600)), draw(st.sampled_from([0, 1e-10, -1e-10, 5e-4]))
    lease = {"intervalSeconds": interval, "timeoutSeconds": 2 * interval - slip}
    if draw(st.booleans()):
        lease = {"intervalSeconds": interval, "evictAfterSeconds": round(3 * interval, 9) - slip}
    return lease


@st.composite
def _with(draw, good, **fields):
    """Half the time, one of these fields gets a value that is meant for it."""
    if draw(st.booleans()):
        return draw(spoilt(good))
    name = draw(st.sampled_from(list(fields)))
    return good | {name: draw(fields[name])}


addresses = st.sampled_from(ADDRESSES)
native_records = _with(
    NATIVE, service=texts, metadata=metadata, address=addresses, weight=numbers, lease=leases()
)
eureka_records = _with(
    EUREKA,
    app=texts,
    instanceId=texts,
    metadata=metadata,
    ipAddr=addresses,
    dataCenterInfo=spoilt(AMAZON),
)
nacos_records = _with(NACOS, ip=addresses | texts, metadata=metadata, weight=numbers)


class Request(NamedTuple):
    method: str
    target: str
    body: bytes = b""
    content_type: str = "application/json"


def native_registrations(root):
    return garbled(native_records).map(lambda body: Request("PUT", f"{root}/instances/one", body))


@st.composite
def eureka_registrations(draw):
    sent = draw(eureka_records)
    kind = draw(st.sampled_from(["json", "xml"]))
    document = as_xml("instance", sent) if kind == "xml" else {"instance": sent}
    body = draw(garbled(st.just(document)))
    return Request("POST", f"/eureka/apps/{escaped(sent.get('app'))}", body, f"application/{kind}")


# As it should be written, or with bytes that are no UTF-8, escaped or not.
in_urls = texts.map(escaped) | st.sampled_from(["%ff", "%ed%a0%80", "%", "\udcff", "é", "a+b"])


@st.composite
def eureka_calls(draw):
    method, target = draw(
        st.sampled_from(
            [
                ("PUT", "/apps/ORDERS/one?status={}&lastDirtyTimestamp={}"),
                ("PUT", "/apps/ORDERS/one/metadata?{}={}"),
                ("PUT", "/apps/ORDERS/one/status?value={}"),
                ("DELETE", "/apps/ORDERS/one/status?value={}"),
                *((method, "/apps/{}/{}") for method in ("GET", "PUT", "DELETE")),
                *(("GET", f"/{route}/{{}}") for route in ("apps", "vips", "instances")),
            ]
        )
    )
    return Request(method, "/eureka" + target.format(draw(in_urls), draw(in_urls)))


@st.composite
def peer_batches(draw):
    actions = ["Register", "Heartbeat", "StatusUpdate", "DeleteStatusOverride", "Cancel"]
    item = {
        "action": draw(st.sampled_from(actions)),
        "appName": "ORDERS",
        "id": "one",
        "lastDirtyTimestamp": 1_700_000_000_000,
        "status": "DOWN",
        "overriddenStatus": "UNKNOWN",
        "instanceInfo": EUREKA,
    }
    registrations = eureka_records.map(
        lambda sent: item | {"action": "Register", "appName": sent.get("app"), "instanceInfo": sent}
    )
    items = st.lists(registrations | spoilt(item), min_size=1, max_size=3)
    body = draw(garbled(st.fixed_dictionaries({"replicationList": items})))
    return Request("POST", "/eureka/peerreplication/batch", body)


_INSTANCE = NAMED | NACOS
_ENDPOINT = NAMED | {"ip": IP, "port": 8080}
_PROBE = {"clusterName": "a", "useInstancePort4Check": False, "checkPort": 80}
NACOS_ROUTES = {
    "POST /instance": _INSTANCE,
    "PUT /instance": _INSTANCE,
    "PATCH /instance": _INSTANCE,
    "GET /instance": _ENDPOINT,
    "DELETE /instance": _ENDPOINT | {"port": 81, "ephemeral": False},
    "PUT /instance/beat": NAMED | {"beat": NACOS | {"port": 81, "cluster": "a"}},
    "GET /instance/list": NAMED | {"clusters": "a", "clusterName": "a", "healthyOnly": True},
    "PUT /instance/metadata/batch": NAMED | {"instances": [_ENDPOINT], "metadata": {"a": "b"}},
    "DELETE /instance/metadata/batch": NAMED | {"instances": [_ENDPOINT], "metadata": "a=b"},
    "PUT /health/instance": _ENDPOINT | {"healthy": True},
    "GET /service/list": NAMED | {"pageNo": 1, "pageSize": 10},
    "GET /service": NAMED | {"username": "a", "password": "b", "accessToken": ""},
    "POST /service": NAMED | {"protectThreshold": 0.5, "metadata": {"a": "b"}},
    "DELETE /service": NAMED,
    "PUT /cluster": NAMED | _PROBE | {"healthChecker": {"type": "HTTP", "path": "/"}},
}


@st.composite
def nacos_calls(draw):
    root = draw(st.sampled_from(["v1/ns", "v2/ns"]))
    route = draw(st.sampled_from(list(NACOS_ROUTES)))
    fields = draw(spoilt(NACOS_ROUTES[route]))
    if draw(st.integers(0, 3)) == 3:
        root, route = draw(st.sampled_from([root, "v3/client/ns"])), "POST /instance"
        lifecycle = {"ephemeral": False, "port": 82} if draw(st.booleans()) else {}
        fields = draw(nacos_records) | draw(spoilt(NAMED | {"heartBeat": False})) | lifecycle
    method, path = route.split()
    target, form = f"/nacos/{root}{path}", as_form(fields)
    if len(form) < 60_000 and draw(st.booleans()):
        extra = draw(st.sampled_from(["", "", "serviceName", "ip", "metadata=a", "username"]))
        return Request(method, f"{target}?{form}&{extra}={draw(in_urls)}")
    return Request(method, target, draw(garbled(st.just(form))))


_REGISTER = {"type": "registerInstance", "instance": NACOS, "headers": {"username": "a"}}
GRPC_CALLS = {
    "InstanceRequest": SERVICE | _REGISTER,
    "PersistentInstanceRequest": SERVICE | _REGISTER | {"instance": NACOS | {"port": 82}},
    "BatchInstanceRequest": SERVICE | {"instances": [NACOS, NACOS | {"port": 81}]},
    "ServiceQueryRequest": SERVICE | {"cluster": "a", "healthyOnly": True},
    "SubscribeServiceRequest": SERVICE | {"clusters": "a", "subscribe": True},
    "ServiceListRequest": SERVICE | {"pageNo": 1, "pageSize": 10},
}


@st.composite
def grpc_calls(draw):
    if draw(st.integers(0, 2)) == 2:
        return "InstanceRequest", as_bytes(SERVICE | _REGISTER | {"instance": draw(nacos_records)})
    kind = draw(st.sampled_from(list(GRPC_CALLS)))
    return kind, draw(garbled(spoilt(GRPC_CALLS[kind])))


def as_payload(kind, body):
    return payload._PAYLOAD(metadata={"type": kind}, body={"value": body}).SerializeToString()
