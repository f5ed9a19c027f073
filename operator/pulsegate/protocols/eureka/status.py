"""Eureka's words for an instance's state."""

from pulsegate.errors import Invalid
from pulsegate.registry.instance import Instance
from pulsegate.registry.spec import Override, State

STATES = {
    "UP": State.UP,
    "DOWN": State.DOWN,
    "STARTING": State.STARTING,
    "OUT_OF_SERVICE": State.OUT_OF_SERVICE,
    "UNKNOWN": State.UNKNOWN,
}
_WORDS = {state: word for word, state in STATES.items()}


def status_of(instance: Instance) -> str:
    """UP exactly when it is Ready. An instance's own bad news shows through an override."""
    if instance.ready:
        return "UP"
    if instance.out_of_service and instance.state in (State.UP, State.OUT_OF_SERVICE):
        return override_of(instance)
    # If it says Up itself, then its pod is not ready yet.
    return "STARTING" if instance.state is State.UP else _WORDS[instance.state]


def override_of(instance: Instance) -> str:
    override = instance.spec.override
    if override is None or not override.out_of_service:
        return "UNKNOWN"
    return _WORDS[State(override.shown_as or State.OUT_OF_SERVICE)]


def state_named(word: str) -> State:
    if state := STATES.get(word.upper()):
        return state
    raise Invalid(f"value: must be one of {', '.join(STATES)}")


def with_status(state: State, override: Override | None) -> Override | None:
    """An override with its status changed, and any weight and metadata as they were."""
    changed = (override or Override()).model_copy(
        update={
            "out_of_service": state is not State.UP,
            "shown_as": None if state in (State.UP, State.OUT_OF_SERVICE) else state.value,
        }
    )
    return None if changed == Override() else changed
