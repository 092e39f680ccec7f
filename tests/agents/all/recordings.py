"""What passes between a dialect and its CLI."""

from contextlib import contextmanager
from unittest import mock

from agentvera_core.adapters.agents.connection import Connection


@contextmanager
def recording(name, log):
    connect = Connection.__init__

    def tap(dialect, method):
        real = getattr(dialect, method)

        def noted(*arguments):
            log.debug("%s %.3000s", method, arguments)
            return real(*arguments)

        setattr(dialect, method, noted)

    def connect_and_tap(connection, dialect, *arguments, **options):
        if dialect.plan.cli.name == name:
            for method in "feed", "receive_stderr", "write":
                tap(dialect, method)
        connect(connection, dialect, *arguments, **options)

    with mock.patch.object(Connection, "__init__", connect_and_tap):
        yield
