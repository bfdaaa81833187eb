"""The fixtures that every scenario uses."""

from contextlib import ExitStack, closing

import pytest

pytest.register_assert_rewrite("harness")

from harness import Daemon  # noqa: E402
from harness.cluster import SMALL_ROOM, Cluster  # noqa: E402
from harness.proxy import Proxy  # noqa: E402
from harness.redis import Redis  # noqa: E402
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
    daemon.settings["capacity"] = SMALL_ROOM


@pytest.fixture(params=LANGUAGES)
def language(request):
    """Runs the test once for each language that has a worker."""
    return request.param


@pytest.fixture
def new_redis():
    """Makes Redis servers, not yet started."""
    with ExitStack() as servers:
        yield lambda *lines, **options: servers.enter_context(closing(Redis(*lines, **options)))


@pytest.fixture
def redis(new_redis):
    return new_redis().start()


@pytest.fixture
def new_proxy():
    """Makes proxies, each to a loopback port."""
    with ExitStack() as proxies:
        yield lambda port: proxies.enter_context(closing(Proxy(port)))


@pytest.fixture
def cluster(new_redis, new_proxy, new_daemon):
    """In this order, the daemons end before their Redis does."""
    return Cluster(new_daemon, new_redis, new_proxy)
