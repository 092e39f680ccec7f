import pytest

from agentvera_core.testing import ContractViolation

STILL_WAITING = "still waiting"


async def assert_caught(check, *args, only, saying, **options):
    """The one check fails for the expected reason, and says what to mend."""
    if saying == STILL_WAITING:
        options["patience"] = 1
    with pytest.raises(ContractViolation) as caught:
        await check(*args, only=only, **options)
    [(name, message)] = caught.value.failures.items()
    assert name == only
    assert saying in message, message
