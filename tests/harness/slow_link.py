"""A TCP proxy in front of a loopback Redis, which delays its round trips."""

import socket
import threading
import time
from contextlib import suppress
from queue import SimpleQueue


def _in_thread(work, *args):
    threading.Thread(target=work, args=args, daemon=True).start()


class SlowLink:
    """Owns the connections. New ones go to `port`, which may be changed as a failover would."""

    def __init__(self, port, round_trip=0.0):
        self.port, self.round_trip = port, round_trip
        self.round_trips, self._last_source = 0.0, None
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.url = f"redis://127.0.0.1:{self._sockets[0].getsockname()[1]}/0"
        _in_thread(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for one in self._sockets:
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
            one.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._sockets[0].accept()[0]
                far = socket.create_connection(("127.0.0.1", self.port))
                self._sockets += [near, far]
                for source, sink in ((near, far), (far, near)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    # Two threads, so that the chunks of a long pipeline travel side by side.
                    chunks = SimpleQueue()
                    _in_thread(self._read, source, chunks)
                    _in_thread(self._write, sink, chunks)

    def _read(self, source, chunks):
        with suppress(OSError):
            while chunk := source.recv(65536):
                if source is not self._last_source:
                    self.round_trips += 0.5
                    self._last_source = source
                chunks.put((time.monotonic() + self.round_trip / 2, chunk))
        chunks.put(None)

    def _write(self, sink, chunks):
        with suppress(OSError):
            for due, chunk in iter(chunks.get, None):
                time.sleep(max(due - time.monotonic(), 0))
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_WR)
