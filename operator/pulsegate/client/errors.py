"""The two ways in which a call to the registry fails."""


class Away(Exception):
    """No server could answer. The same call may work later."""


class Refused(Exception):
    """The URL, the credential or the request is wrong. Asking again will not help."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        # Set only when it was pulsegate that answered.
        self.status = status
