"""A real redis-server on a loopback port."""

import socket
import subprocess
import weakref

import redis

from tests.harness.web import reserve_port, wait_until


class RedisServer:
    def __init__(self, folder, *options):
        reserved = reserve_port()  # kept past `stop`, since a test may start the server again
        weakref.finalize(self, reserved.close)
        self.port = reserved.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self._command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port)]
        self._command += ["--save", "", "--dir", str(folder), *options]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        wait_until(self._listens)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self.process.kill()
        self.process.wait()

    def commands(self):
        """Count the commands so far, those inside scripts too."""
        stats = self.client.info("commandstats")
        return {name.removeprefix("cmdstat_"): stat["calls"] for name, stat in stats.items()}
