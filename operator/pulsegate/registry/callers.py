"""Who asks, which pod an instance belongs to, and what a pod may do with no credential."""

import contextlib
from ipaddress import ip_address
from typing import NamedTuple

from pulsegate.errors import Conflict, Forbidden, Unavailable
from pulsegate.registry.fields import canonical_ip
from pulsegate.registry.instance import Instance, Key, Pod, names_only_its_pod
from pulsegate.registry.pods import PodBook, Resident
from pulsegate.registry.spec import InstanceSpec, PodRef


class Caller(NamedTuple):
    namespace: str
    # Where the request came from. None if a proxy has passed it on.
    source: str | None
    # The pod that its token was made for.
    token_pod: PodRef | None = None
    # Set if its address is all that vouches for it. Then it speaks only for this pod.
    confined_to: Resident | None = None
    # In words, for people.
    credential: str | None = None
    # Its address comes from a broken watch, and may be another pod's by now. It may only beat.
    unconfirmed: bool = False

    def __str__(self) -> str:
        if self.confined_to:
            return f"{self.source}, the pod {self.confined_to.key.name}"
        pod = f" for the pod {self.token_pod.name}" if self.token_pod else ""
        where = self.source or "Someone behind a proxy"
        return f"{where}, with {self.credential or 'no credential'}{pod}"

    def pod(self, pods: PodBook) -> Resident | None:
        if self.confined_to:
            return self.confined_to
        if self.token_pod:
            key = Key(self.namespace, self.token_pod.name)
            pod = pods.get(key)
            if pod and pod.uid == self.token_pod.uid:
                return Resident(key, pod)
            # It is new to us, or gone. Either way, its instances must wait for it.
            return Resident(key, Pod(self.token_pod.uid or "", self.source))
        return self._if_ours(pods.last_at(self.source))

    def bind(self, spec: InstanceSpec, pods: PodBook) -> InstanceSpec:
        """Tie a registration to the pod that it is about, if there is one."""
        if resident := self.confined_to:
            spec = _claiming_only_itself(spec, resident)
        elif spec.pod_ref or not (resident := self._pod_meant(spec, pods)):
            return spec
        if ended := resident.pod.ended:
            raise Conflict(f"the pod {resident.key} cannot register. {ended.message}")
        reference = PodRef.model_construct(name=resident.key.name, uid=resident.pod.uid)
        return spec.model_copy(update={"pod_ref": reference})

    def owns(self, instance: Instance) -> bool:
        if self.confined_to is None:
            return True
        (_, name), pod = self.confined_to
        if reference := instance.spec.pod_ref:
            return reference.name == name and reference.uid in (None, pod.uid)
        return instance.spec.address in pod.ips

    def may_replace(self, instance: Instance) -> bool:
        """Whether it is a registration whose pod is gone, or has lost its address to the caller."""
        if instance.declared or not (instance.spec.pod_ref and self.confined_to):
            return False
        pod = instance.pod
        return pod is None or pod.ended is not None or pod.ip in self.confined_to.pod.ips

    def may_register_over(self, instance: Instance) -> bool:
        copy = instance.peer and not (instance.declared or instance.spec.pod_ref)
        return bool(copy) or self.owns(instance) or self.may_replace(instance)

    def check_confirmed(self) -> None:
        if self.unconfirmed:
            raise Unavailable(
                f"cannot tell just now which pod has {self.source}: try again, or send a credential"
            )

    def check_may_change(self, instance: Instance | None) -> None:
        self.check_confirmed()
        if instance and not (self.owns(instance) or self.may_replace(instance)):
            raise Forbidden(
                f"{instance.key} is not this pod's. With no credential, a pod changes only its own"
            )

    def check_may_administer(self) -> None:
        if self.confined_to:
            raise Forbidden("a service's settings are changed only with a credential")

    def _pod_meant(self, spec: InstanceSpec, pods: PodBook) -> Resident | None:
        own = self.pod(pods)
        if spec.address:
            if own and spec.address in own.pod.ips:
                return own
            return self._if_ours(pods.last_at(spec.address))
        if own and (not spec.host_name or names_only_its_pod(spec.host_name, own.key.name)):
            return own
        return None

    def _if_ours(self, resident: Resident | None) -> Resident | None:
        return resident if resident and resident.key.namespace == self.namespace else None


def _claiming_only_itself(spec: InstanceSpec, resident: Resident) -> InstanceSpec:
    (_, name), pod = resident
    if (reference := spec.pod_ref) and (
        reference.name != name or reference.uid not in (None, pod.uid)
    ):
        raise Forbidden(f"podRef: with no credential, the pod {name} registers only itself")
    if spec.address and spec.address not in pod.ips and ip_address(spec.address).is_loopback:
        # Java falls back on localhost when it cannot find out its own address.
        host_name = None if spec.host_name == spec.address else spec.host_name
        spec = spec.model_copy(update={"address": None, "host_name": host_name})
    for claim in (spec.address, spec.host_name, spec.eureka and spec.eureka.ip_addr):
        with contextlib.suppress(ValueError):
            if claim and (address := canonical_ip(claim.strip("[]"))) not in pod.ips:
                raise Forbidden(
                    f"with no credential, the pod {name} registers only its own address, "
                    f"{' or '.join(pod.ips)}, and not {address}"
                )
    return spec
