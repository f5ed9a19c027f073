"""Who leads: whoever holds the Lease. All times are our own, so no clock's skew can matter."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from pulsegate.replicas.follower import Follower
from pulsegate.replicas.leader import Leader
from pulsegate.replicas.messages import Presence, Term
from pulsegate.replicas.replica import STALLED, Replica
from pulsegate.replicas.timing import (
    ABDICATION_PAUSE,
    CUT_OFF,
    DURATION,
    HEAD_START,
    HOLD,
    IMPAIRED_FOR,
    LOOK_PERIOD,
    RENEW_PERIOD,
    RESEND,
    TENURE,
)

ISOLATED = "this replica gave up the Lease, as it heard from no replica and no client"


class Tenancy(NamedTuple):
    """What the Lease says."""

    term: Term = Term(0, None)
    # Differs with each renewal.
    renewal: str = ""
    # Whether another replica has a copy, which is then better than what is stored.
    followed: bool = False
    # Left by a replica that is running but cannot reach the leader. Each renewal clears it.
    complaint: str = ""


class Election:
    """Whenever it is `due`, read the Lease and ask `decide`. Write what that returns on condition
    that the Lease is unchanged, and if that succeeds, tell `wrote`.
    """

    def __init__(self, replica: Replica, impairment: Callable[[], int]) -> None:
        self._replica = replica
        self._impairment = impairment
        # When another replica was last less impaired than this one, and since when one has been.
        self._better_peer_at, self._worse_since = -inf, replica.monotonic()
        self._monotonic = replica.monotonic
        self._seen = Tenancy()
        self._looked_at = self._asked_at = -inf
        self._unchanged_for = 0.0
        # When we saw the last two renewals.
        self._renewals_seen = (-inf, -inf)
        self._renewed = self._abdicated = self._complained = self._leaving_since = -inf
        self._traffic, self._traffic_at = 0, -inf

    def holds(self) -> bool:
        """Whether we may judge and write."""
        return not self._replica.registry.following and self._monotonic() - self._renewed < TENURE

    @property
    def may_judge(self) -> bool:
        """Whether silence can be held against anyone: not while it could be our own."""
        leader = self._replica.leader
        if not leader or self._replica.problem or not leader.has_all_beats:
            return False
        # A follower that is cut off keeps its clients until it sees the Lease being renewed.
        recently = 2 * RENEW_PERIOD if leader.has_lost_touch else TENURE
        return self._monotonic() - self._renewed < recently

    @property
    def storing(self) -> bool:
        """Whether some leader is in touch with the API server, as far as we can tell."""
        if self._replica.leader:
            return self.holds()
        return self._monotonic() - self._renewals_seen[1] < TENURE

    @property
    def worse_than_peer(self) -> bool:
        """Whether another replica has long been less impaired than this one."""
        return self._asked_at - self._worse_since >= IMPAIRED_FOR

    @property
    def settled(self) -> bool:
        """Whether `due` can be asked less often, as nobody waits for us to act on the Lease."""
        return self.holds() and self._replica.presence is Presence.STAYING

    @property
    def due(self) -> bool:
        replica = self._replica
        period = RENEW_PERIOD if replica.leader and not replica.doubt else LOOK_PERIOD
        if self._handing_over or (self.holds() and self._followed != self._seen.followed):
            period = HOLD
        return replica.rumour or self._monotonic() - self._asked_at >= period

    def ask(self) -> None:
        replica = self._replica
        self._asked_at = now = self._monotonic()
        replica.rumour, replica.impairment = False, self._impairment()
        if replica.has_better_peer:
            self._better_peer_at = now
        # A change of leader leaves a moment without peers.
        if not replica.impairment or now - self._better_peer_at > CUT_OFF:
            self._worse_since = now
        if not self.holds():
            replica.ask_around()

    def lost_race(self) -> None:
        self._replica.rumour = True

    def leave(self) -> None:
        self._replica.presence, self._leaving_since = Presence.LEAVING, self._monotonic()
        self._replica.wake()

    def depart(self) -> None:
        self._replica.presence = Presence.GONE
        self._replica.wake()

    def decide(self, tenancy: Tenancy | None) -> Tenancy | None:
        replica = self._replica
        if self._asked_at < replica.term_since:
            # A peer has told us of a term since, so this may be the older news.
            replica.rumour = True
            return None
        # If the Lease is deleted, or restored to an earlier epoch, a live leader puts it back.
        is_led = isinstance(replica.role, Leader) or replica.role.hears_leader
        if tenancy is None or (is_led and tenancy.term.epoch < self._seen.term.epoch):
            tenancy = self._seen
        self._observe(tenancy)
        term = tenancy.term
        if replica.leader and term == replica.term:
            return self._keep(tenancy)

        another = term.leader and term.leader.seat != replica.me.seat
        if another and term != replica.term:
            replica.follow(term)
        elif replica.leader:
            replica.follow(Term(term.epoch, None))
        if another:
            if self._unchanged_for < DURATION + self._handicap(tenancy):
                return self._complain_if_cut_off(tenancy)
        elif self._unchanged_for < self._handicap(tenancy):
            # Whoever had our seat is dead, so the others need not wait for its Lease to run out.
            return tenancy._replace(term=Term(term.epoch, None)) if term.leader else None
        epoch = max(term.epoch, replica.term.epoch) + 1
        return Tenancy(Term(epoch, replica.me), followed=tenancy.followed)

    def wrote(self, tenancy: Tenancy) -> bool:
        """Returns whether we have just become the leader."""
        replica, term = self._replica, tenancy.term
        if term.leader is None:
            replica.announce_vacancy()
        if term.leader != replica.me:
            return False
        promoted = term.epoch > replica.term.epoch and self._monotonic() - self._asked_at < TENURE
        if promoted:
            replica.lead(term.epoch)
        if term == replica.term:
            self._renewed, self._seen = self._asked_at, tenancy
            # The pause lets the requests that piled up during a stall be refused.
            if replica.doubt == STALLED and self._asked_at - replica.doubt_since > HOLD:
                replica.doubt = None
        return promoted

    def _observe(self, tenancy: Tenancy) -> None:
        now = self._monotonic()
        if tenancy[:2] != self._seen[:2]:
            self._unchanged_for = 0.0
            self._renewals_seen = (self._renewals_seen[1], now)
        elif self._looked_at > -inf:
            # While we could not read the Lease, its holder could probably not renew it either.
            self._unchanged_for += min(now - self._looked_at, CUT_OFF)
        self._seen, self._looked_at = tenancy, now

    @property
    def _followed(self) -> bool:
        leader = self._replica.leader
        return bool(leader and any(not each.quiet for each in leader.followers.values()))

    @property
    def _handing_over(self) -> bool:
        replica = self._replica
        if not replica.leader or not self.holds():
            return False
        if replica.presence is Presence.STAYING:
            return self.worse_than_peer and replica.has_better_peer
        # If all were told to stop at once, the followers have said so by then.
        waited = self._monotonic() - self._leaving_since >= RESEND
        return replica.presence is Presence.GONE or (waited and replica.leader.has_successor)

    def _keep(self, tenancy: Tenancy) -> Tenancy:
        replica, followed, now = self._replica, self._followed, self._monotonic()
        traffic = replica.registry.beats + replica.commands
        if followed or traffic != self._traffic or self._traffic_at < replica.term_since:
            self._traffic, self._traffic_at = traffic, now
        isolated = tenancy.complaint and now - self._traffic_at >= CUT_OFF
        if isolated and now - self._abdicated > ABDICATION_PAUSE:
            self._abdicated = now
            replica.distrust(ISOLATED)
        elif not self._handing_over:
            return Tenancy(tenancy.term, followed=followed)
        replica.follow(vacant := Term(tenancy.term.epoch, None))
        return Tenancy(vacant, followed=followed or bool(isolated))

    def _handicap(self, tenancy: Tenancy) -> float:
        replica = self._replica
        if replica.presence is Presence.GONE:
            return inf
        if (
            replica.presence is Presence.LEAVING
            or replica.doubt == ISOLATED
            or self.worse_than_peer
        ):
            return 2 * HEAD_START
        return HEAD_START if replica.doubt and tenancy.followed else 0

    def _complain_if_cut_off(self, tenancy: Tenancy) -> Tenancy | None:
        replica, now = self._replica, self._monotonic()
        if not isinstance(replica.role, Follower):
            return None
        # A leader that has died may have had one last renewal under way, but not two.
        since = replica.role.quiet_since
        if now - since < CUT_OFF - LOOK_PERIOD or self._renewals_seen[0] < since + HOLD:
            return None
        leader = tenancy.term.leader
        replica.distrust(f"this replica cannot reach the leader, {leader and leader.name}")
        if tenancy.complaint or not replica.me.url or now - self._complained < RENEW_PERIOD:
            return None
        self._complained = now
        return tenancy._replace(complaint=replica.me.name)
