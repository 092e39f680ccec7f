"""Text on its way to an agent."""

import attrs


@attrs.define
class Mailbox:
    """Messages, redirects and helpers' results. Sent text is kept until the agent acts on it."""

    waiting: tuple[str, ...] = ()
    unconfirmed: tuple[str, ...] = ()  # sent, with no sign yet that it arrived

    def post(self, *texts: str) -> None:
        self.waiting += texts

    def send(self) -> tuple[str, ...]:
        self.unconfirmed, self.waiting = self.waiting, ()
        return self.unconfirmed

    def confirm(self) -> None:
        self.unconfirmed = ()

    def put_back(self) -> None:
        """What was sent may not have arrived, so it goes first next time."""
        self.waiting, self.unconfirmed = self.unconfirmed + self.waiting, ()

    def clear(self) -> None:
        self.waiting = ()
