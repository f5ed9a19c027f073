"""`pulsegate compare`: whether anything would be lost if Eureka were switched off."""

from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field
from pydantic_settings import SettingsConfigDict
from yarl import URL

from pulsegate.client.access import Login, http_url
from pulsegate.client.errors import Refused
from pulsegate.environment import EurekaUrl, Several
from pulsegate.errors import Fatal
from pulsegate.protocols.eureka.peers.items import MARK
from pulsegate.protocols.eureka.remote import Failure, Remote
from pulsegate.registry.fields import Label

Record = dict[str, Any]
Name = tuple[str, str]


class CompareSettings(Login):
    """List what differs between Eureka and pulsegate. Exit with 0 if Eureka can be switched off."""

    model_config = SettingsConfigDict(cli_prog_name="pulsegate compare")

    eureka: Several[EurekaUrl] = Field(min_length=1)
    """An Eureka server's URL; repeatable. If it holds a password, use PULSEGATE_EUREKA."""
    server: Annotated[str, AfterValidator(http_url)] = "http://localhost:8761"
    """pulsegate's URL."""
    namespace: Label | None = None
    """pulsegate's own namespace. Default: that of the credential."""


class Finding(NamedTuple):
    blocks: bool
    name: Name
    words: str


async def compare(settings: CompareSettings) -> bool:
    prefix = f"namespaces/{settings.namespace}/" if settings.namespace else ""
    remote = None
    try:
        theirs = []
        for url in settings.eureka:
            async with (remote := Remote(url, {})):
                theirs.append((remote.name, _by_name(await remote.records())))
        url = str(URL(settings.server) / f"{prefix}eureka")
        async with (remote := Remote(url, settings.headers())):
            ours = _by_name(await remote.records())
            copies = (await remote.call("GET", "peerreplication/copies"))["copies"]
    except Failure as failure:
        raise Fatal(f"cannot read {remote and remote.name}: {failure}") from None
    except Refused as refusal:
        raise Fatal(str(refusal)) from None

    # Eureka servers register with one another, and go when they are switched off.
    servers = {
        name
        for _, records in theirs
        for name, record in records.items()
        if str(record.get("isCoordinatingDiscoveryServer")).lower() == "true"
    }
    findings = [
        Finding(True, (each["app"], each["id"]), f"still beats to Eureka, at {each['peer']}")
        for each in copies
    ]
    for server, records in theirs:
        try:
            findings += _differences(ours, records, server)
        except (AttributeError, TypeError, ValueError):
            raise Fatal(f"cannot read {server}: its records are not Eureka's") from None
    findings = sorted((f for f in findings if f.name not in servers), key=lambda f: f.name)

    for blocks, (app, instance_id), words in findings:
        line = f"{'!' if blocks else ' '} {app} {instance_id}: {words}"
        print(line if line.isprintable() else ascii(line)[1:-1])
    left = len({finding.name for finding in findings if finding.blocks})
    if left:
        print(f"Not safe to switch Eureka off: {left} marked with '!'. Eureka's list lags by 30 s.")
    else:
        print(
            f"Safe to switch Eureka off: pulsegate lists {len(ours)}, and nothing beats to Eureka. "
            "A client that only reads from it cannot be seen here."
        )
    return not left


def _by_name(records: list[Record]) -> dict[Name, Record]:
    return {
        (str(each.get("app")).upper(), str(each.get("instanceId") or each.get("hostName"))): each
        for each in records
    }


def _differences(
    ours: dict[Name, Record], theirs: dict[Name, Record], server: str
) -> Iterator[Finding]:
    for name in ours.keys() | theirs.keys():
        if name not in ours:
            yield Finding(True, name, f"only at {server}")
        elif name not in theirs:
            yield Finding(False, name, f"not at {server}")
        else:
            if theirs[name].get("sid") != MARK and _revision(theirs[name]) > _revision(ours[name]):
                yield Finding(True, name, f"has registered anew at {server}")
            here, there = _essentials(ours[name]), _essentials(theirs[name])
            for field in here:
                if here[field] != there[field]:
                    words = f"{field} is {here[field]} here, and {there[field]} at {server}"
                    yield Finding(True, name, words)
            if keys := _metadata(ours[name]) ^ _metadata(theirs[name]):
                listed = ", ".join(sorted({key for key, _ in keys}))
                yield Finding(False, name, f"metadata differs at {server}: {listed}")


def _revision(record: Record) -> int:
    return int(record.get("lastDirtyTimestamp") or 0)


def _essentials(record: Record) -> dict[str, str]:
    ports = {name: record.get(name) or {} for name in ("port", "securePort")}
    return {name: str(record.get(name)) for name in ("status", "hostName", "ipAddr")} | {
        name: str(port.get("$")) if str(port.get("@enabled")).lower() == "true" else "off"
        for name, port in ports.items()
    }


def _metadata(record: Record) -> set[tuple[str, str]]:
    return {(k, str(v)) for k, v in (record.get("metadata") or {}).items() if k != "@class"}
