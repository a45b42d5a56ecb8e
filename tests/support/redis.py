"""A real Redis server on a free port, and the outcome stores."""

import asyncio
import shutil
import signal
import socket
import subprocess
import time
from contextlib import closing, suppress

import pytest
import redis

from thinkrate.router.outcomes.opening import open_store


class RedisServer:
    """It writes every change to disk, so it can be killed and started again."""

    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.folder, self.url = folder, f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self.start()

    def start(self):
        program = shutil.which("redis-server")
        assert program, "These tests need redis-server: install it with your package manager."
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(self.folder), "--save", ""]
        self.process = subprocess.Popen(
            [program, *options, "--appendonly", "yes", "--appendfsync", "always"], stdout=subprocess.DEVNULL
        )
        while self.process.poll() is None:
            with suppress(redis.ConnectionError):
                return self.client.ping()
            time.sleep(0.02)
        raise AssertionError("redis-server ended as it started.")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        """Connections are still accepted, and never answered."""
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def close(self):
        self.client.close()
        self.kill()


class Address:
    """A load balancer: new connections go to `port`, and open ones stay where they are."""

    def __init__(self, port):
        self.port = port

    async def __aenter__(self):
        self.server = await asyncio.start_server(self.join, "127.0.0.1", 0)
        self.url = f"redis://127.0.0.1:{self.server.sockets[0].getsockname()[1]}/0"
        return self

    async def __aexit__(self, *_):
        self.server.close()

    async def join(self, reader, writer):
        async def copy(source, sink):
            with closing(sink), suppress(ConnectionError):
                while data := await source.read(65536):
                    sink.write(data)

        replies, commands = await asyncio.open_connection("127.0.0.1", self.port)
        await asyncio.gather(copy(reader, commands), copy(replies, writer))


@pytest.fixture
def redis_server(tmp_path_factory):
    with closing(RedisServer(tmp_path_factory.mktemp("redis"))) as server:
        yield server


@pytest.fixture(params=["sqlite", "redis"])
def store_options(request, tmp_path):
    """The options that put routers, commands and `open_store` on one store: each kind in turn."""
    url = request.getfixturevalue("redis_server").url if request.param == "redis" else None
    return {"state": tmp_path / "state", "redis": url}


@pytest.fixture
def store(store_options):
    with closing(open_store(**store_options)) as opened:
        yield opened
