import pytest

from pulsegate.registry.registry import Registry
from pulsegate.replicas.leader import Leader
from pulsegate.replicas.ledger import Ledger
from tests.replicas.histories import History


@pytest.mark.parametrize("first", range(0, 400, 20))
def test_histories_keep_the_promises(first):
    for seed in range(first, first + 20):
        print("seed", seed)
        History(seed).play()


@pytest.mark.parametrize(
    ("part", "safeguard", "without"),
    [
        (Registry, "allow_for_lost_beats", lambda self: None),
        (Ledger, "stamp", lambda self, command: setattr(command, "stamp", 2**60)),
        (Leader, "_copied_by_all_but", lambda self, one: self.log.head + 1),
        (Registry, "beat_elsewhere", lambda *_, **__: None),
    ],
)
def test_histories_notice_a_missing_safeguard(monkeypatch, part, safeguard, without):
    monkeypatch.setattr(part, safeguard, without)
    with pytest.raises(AssertionError):
        all(History(seed).play() for seed in range(400))
