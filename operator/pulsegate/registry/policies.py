"""What each namespace's ServiceRegistry says."""

from collections.abc import Callable

from pulsegate.registry.spec import RegistrySpec

_DEFAULT = RegistrySpec()


class Policies:
    def __init__(self) -> None:
        # Is told the namespace and the path of a Nacos service whose settings have changed.
        self.on_nacos_service: Callable[[str, str], None] = lambda namespace, path: None
        self._specs: dict[str, RegistrySpec] = {}

    def __getitem__(self, namespace: str) -> RegistrySpec:
        return self._specs.get(namespace, _DEFAULT)

    def set(self, namespace: str, spec: RegistrySpec | None) -> None:
        old = self._specs.pop(namespace, _DEFAULT).nacos_services
        if spec:
            self._specs[namespace] = spec
        new = self[namespace].nacos_services
        for path in old | new:
            if old.get(path) != new.get(path):
                self.on_nacos_service(namespace, path)
