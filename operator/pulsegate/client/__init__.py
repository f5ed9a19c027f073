"""Keeps instances registered with pulsegate, and finds those of other services."""

from pulsegate.client.blocking import BlockingClient
from pulsegate.client.client import Client
from pulsegate.client.errors import Away, Refused
from pulsegate.client.instance import Event, Instance, Registered, StateChanged
from pulsegate.client.view import NoInstance, View
from pulsegate.protocols.native.messages import Endpoint
from pulsegate.registry.spec import State

__all__ = [
    "Away",
    "BlockingClient",
    "Client",
    "Endpoint",
    "Event",
    "Instance",
    "NoInstance",
    "Refused",
    "Registered",
    "State",
    "StateChanged",
    "View",
]
