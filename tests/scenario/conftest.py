"""The fixtures that every scenario uses."""

from contextlib import ExitStack, closing

import pytest

pytest.register_assert_rewrite("harness")

from harness import Daemon  # noqa: E402
from harness.worker import LANGUAGES  # noqa: E402


@pytest.fixture
def new_daemon():
    """Makes daemons, not yet started, each with a scratch folder of its own."""
    with ExitStack() as daemons:

        def make():
            daemon = daemons.enter_context(closing(Daemon()))
            daemons.callback(lambda: print(*daemon.logs()))  # shown when the test has failed
            return daemon

        yield make


@pytest.fixture
def daemon(new_daemon):
    return new_daemon()


@pytest.fixture
def small_room(daemon):
    """Filling a segment of the default size takes longer than most tests do."""
    daemon.settings["capacity"] = "{ ip = 2000; token = 2000; user = 2000; leases = 4000; }"


@pytest.fixture(params=LANGUAGES)
def language(request):
    """Runs the test once for each language that has a worker."""
    return request.param
