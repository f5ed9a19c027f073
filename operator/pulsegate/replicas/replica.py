"""One replica, which leads or follows, and knows whether its copy is fit to serve."""

from collections.abc import Callable

from pulsegate.registry.instance import Change
from pulsegate.registry.registry import Registry
from pulsegate.replicas.backlog import Backlog
from pulsegate.replicas.follower import Follower
from pulsegate.replicas.leader import Done, Leader
from pulsegate.replicas.ledger import Ledger
from pulsegate.replicas.messages import (
    Command,
    Message,
    Notice,
    Peer,
    Presence,
    Report,
    Term,
    Update,
)
from pulsegate.replicas.timing import CUT_OFF

NO_COPY = "this replica has yet to copy the registry from the leader"
STALLED = "this replica stood still for a while, and is catching up"


class Replica:
    def __init__(self, registry: Registry, me: Peer, monotonic: Callable[[], float]) -> None:
        self.registry = registry
        self.me = me
        self.ledger = Ledger(registry, monotonic)
        self.term = Term(0, None)
        self.term_since = monotonic()
        self.presence = Presence.STAYING
        # How much of a leader's work it could not do.
        self.impairment = 0
        # Why the copy cannot be trusted, if so, and since when.
        self.doubt: str | None = NO_COPY
        self.doubt_since = monotonic()
        # Whether a peer has said that the Lease has changed hands, or is free.
        self.rumour = False
        self.commands = 0
        # Is called when `poll` has something to do before its time.
        self.wake: Callable[[], None] = lambda: None
        self.monotonic = monotonic
        self._polled_at = monotonic()
        self._backlog = Backlog(self.ledger)
        self._notices: list[Peer] = []
        self._former_followers: list[Peer] = []
        self._has_copy = False
        self.role: Leader | Follower = Follower(self.ledger, self._backlog, me, self.term)
        registry.following = True
        registry.subscribe(self._log)

    @property
    def leader(self) -> Leader | None:
        return self.role if isinstance(self.role, Leader) else None

    @property
    def problem(self) -> str | None:
        # After a stall, the requests that piled up come before the next poll.
        return STALLED if self.monotonic() - self._polled_at > CUT_OFF else self.doubt

    @property
    def has_better_peer(self) -> bool:
        theirs = self.role.peer_impairments
        return any(each is not None and each < self.impairment for each in theirs)

    @property
    def idle(self) -> bool:
        """Whether every change that we took is known to the others."""
        return self.role.idle if isinstance(self.role, Leader) else not self._backlog.items

    def submit(
        self, command: Command, done: Done = lambda refusal: None, *, provisional: bool = True
    ) -> None:
        """`provisional` lets a follower answer for the command if no leader does."""
        self.commands += 1
        self.ledger.stamp(command)
        if isinstance(self.role, Leader):
            self.role.submit(command, done)
        else:
            self._backlog.submit(command, done, provisional=provisional)
        self._wake_if_needed()

    def distrust(self, why: str) -> None:
        self.doubt, self.doubt_since = why, self.monotonic()

    # Changes of role.

    def lead(self, epoch: int) -> None:
        self._enter(Term(epoch, self.me))
        if self._has_copy:
            self.registry.allow_for_lost_beats()
        else:
            self.ledger.start_blank()
        self.role = leader = Leader(self.ledger, self.me, self.term)
        self.doubt, self._has_copy = None, True
        self.registry.take_over()
        while self._backlog.items:
            item = self._backlog.items.popleft()
            if item.done:
                leader.submit(item.command, item.answer)

    def follow(self, term: Term) -> None:
        if isinstance(self.role, Leader):
            self.role.resign()
            self._former_followers = list(self.role.followers)
            # They have been judged by now, and are no news to the next leader.
            self.registry.renewed.clear()
        self._enter(term)
        self.registry.following = True
        self.role = Follower(self.ledger, self._backlog, self.me, term)

    def announce_vacancy(self) -> None:
        self._notices += self._former_followers
        self.wake()

    def ask_around(self) -> None:
        """Without the API server, only those who have left us can say that another leads."""
        if isinstance(self.role, Leader):
            self._notices += [peer for peer, each in self.role.followers.items() if each.quiet]

    def _enter(self, term: Term) -> None:
        if (former := self.term.leader) and former != self.me:
            self._notices.append(former)
        self.term, self.term_since = term, self.monotonic()
        self.wake()

    # Messages.

    def receive(self, message: Message) -> None:
        self._notice_stall()
        age, term = 0.0, message.term
        # An earlier term may have had another clock.
        if message.time and term.epoch >= self.term.epoch:
            if not self._has_copy:
                self.ledger.adopt(message.time)
            age = self.ledger.witness(message.time)
        if term.epoch < self.term.epoch:
            self._notices.append(message.sender)
        elif term.leader is None:
            self.rumour = True
        elif term.epoch > self.term.epoch and term.leader.seat != self.me.seat:
            self.follow(term)
        if term == self.term:
            if isinstance(message, Report) and isinstance(self.role, Leader):
                self.role.receive(message, age)
            elif isinstance(message, Update) and isinstance(self.role, Follower):
                self.role.receive(message)
                if self.role.current:
                    self.doubt, self._has_copy = None, True
        self.wake()

    def poll(self) -> list[tuple[Peer, Message]]:
        """Do what is due, and return what is to be sent. Call it several times a `HOLD`."""
        self._notice_stall()
        if isinstance(self.role, Leader):
            sending = list(self.role.poll(self.impairment))
            # By now we would have heard of another leader, from the Lease or from a peer.
            if self.doubt and self.monotonic() - self.doubt_since > CUT_OFF:
                self.doubt = None
        else:
            self.registry.clock.tick()
            self._backlog.answer_overdue(self.role.quiet_since)
            sending = list(self.role.poll(self.presence, self.impairment))
        while self._notices:
            sending.append((self._notices.pop(), Notice(self.me, self.term, self.ledger.now())))
        if not self._has_copy:
            for _, message in sending:
                message.time = 0
        return sending

    def _notice_stall(self) -> None:
        now = self.monotonic()
        if now - self._polled_at > CUT_OFF and self._has_copy:
            self.distrust(STALLED)
            if isinstance(self.role, Follower):
                self.role.disregard_earlier_updates()
        self._polled_at = now

    def _log(self, change: Change) -> None:
        if isinstance(self.role, Leader):
            self.role.log.note(change.after.key)
            self._wake_if_needed()

    def _wake_if_needed(self) -> None:
        if not isinstance(self.role, Leader) or self.role.followers:
            self.wake()
