import time

import hypothesis
import pytest

from tests.support.zones import zone_of_noon

# No test may fail by chance, or because the machine is busy.
hypothesis.settings.register_profile(
    "steady",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("steady")


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(autouse=True)
def worktrees_stay_out_of_home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.getbasetemp() / "data"))


@pytest.fixture
def far_from_midnight():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", zone_of_noon())
        time.tzset()
        yield
    time.tzset()
