"""pulsegate's kopf handlers, and the settings that keep kopf from writing.

Each handler passes an event to its kind's cache, and the controller in `controllers/` acts on it.
They are all `on.event` handlers: every other kind makes kopf store state on the object.
"""

from typing import Any

import kopf

from pulsegate.kube.api import ENDPOINT_SLICES, INSTANCES, PODS, REGISTRIES, SECRETS, SERVICES

# kopf watches each kind of a registry in the same namespaces, and Secrets are read in fewer.
served = kopf.OperatorRegistry()
credentials = kopf.OperatorRegistry()


@kopf.on.event("pulsegate.dev", "v1alpha1", "serviceinstances", registry=served)
async def on_service_instance(event: kopf.RawEvent, memo: Any, **_: Any) -> None:
    memo.deliver(INSTANCES, event)


@kopf.on.event("pulsegate.dev", "v1alpha1", "serviceregistries", registry=served)
async def on_service_registry(event: kopf.RawEvent, memo: Any, **_: Any) -> None:
    memo.deliver(REGISTRIES, event)


@kopf.on.event("", "v1", "pods", registry=served)
async def on_pod(event: kopf.RawEvent, memo: Any, **_: Any) -> None:
    memo.deliver(PODS, event)


@kopf.on.event("", "v1", "services", registry=served)
async def on_service(event: kopf.RawEvent, memo: Any, **_: Any) -> None:
    memo.deliver(SERVICES, event)


@kopf.on.event("discovery.k8s.io", "v1", "endpointslices", registry=served)
async def on_endpoint_slice(event: kopf.RawEvent, memo: Any, **_: Any) -> None:
    memo.deliver(ENDPOINT_SLICES, event)


@kopf.on.event("", "v1", "secrets", registry=credentials)
async def on_credential_secret(event: kopf.RawEvent, memo: Any, **_: Any) -> None:
    memo.deliver(SECRETS, event)


@kopf.on.login(registry=served)
@kopf.on.login(registry=credentials)
async def log_in(memo: Any, **_: Any) -> Any:
    return memo.session


class _NoDiffs(kopf.DiffBaseStorage):
    """kopf's own would copy each object, and parse an annotation that other operators write."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        raise NotImplementedError("no handler keeps state")


def kopf_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    # kopf removes its finalizer from any object that no handler needs it on. Under the default
    # name, that would be another operator's.
    settings.persistence.finalizer = "pulsegate.dev/never-set"
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.process.ultimate_exiting_timeout = None
    settings.queueing.idle_timeout = 0.1
    # With this kopf makes no list. Lists, retries and time limits are all in `Watch`.
    settings.watching.initial_streaming = True
    settings.watching.inactivity_timeout = 86_400
    settings.networking.error_backoffs = []
    return settings
