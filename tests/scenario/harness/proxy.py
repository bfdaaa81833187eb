"""A loopback TCP proxy that stands for the network between one host and its Redis."""

import socket
import threading
import time
from contextlib import suppress

from .programs import free_port


def hang_up(*ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


class Proxy:
    def __init__(self, server_port):
        self._server_port = server_port
        self._listener = socket.create_server(("127.0.0.1", free_port()))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        self.delay_seconds = 0  # for each chunk, each way
        self.swallowed = 0
        self._is_cut, self._bait = False, None
        self._flowing, self._ends, self._threads = threading.Event(), [], []
        self._flowing.set()
        self._start(self._accept)

    def cut(self):
        """Resets every connection, and those to come."""
        self._is_cut = True
        hang_up(*self._ends)

    def black_hole(self):
        """Passes nothing and closes nothing. What was sent meanwhile arrives after `heal`."""
        self._flowing.clear()

    def heal(self):
        self._is_cut = False
        self._flowing.set()

    def swallow_reply(self, to=b"EVAL"):
        """The next command with these bytes in it is carried out, and then its connection ends."""
        self._bait = to

    def _start(self, job, *arguments):
        self._threads.append(threading.Thread(target=job, args=arguments))
        self._threads[-1].start()

    def _accept(self):
        with suppress(OSError):
            while True:
                self._join(self._listener.accept()[0])

    def _join(self, client):
        server = socket.socket()
        if self._is_cut or server.connect_ex(("127.0.0.1", self._server_port)):
            client.close()
            server.close()
            return
        doomed = threading.Event()
        for source, sink in (client, server), (server, client):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._ends.append(source)
            self._start(self._pump, source, sink, source is client, doomed)

    def _pump(self, source, sink, carries_commands, doomed):
        with suppress(OSError):
            while chunk := source.recv(1 << 16):
                self._flowing.wait()
                if self.delay_seconds:
                    time.sleep(self.delay_seconds)
                if carries_commands and self._bait and self._bait in chunk:
                    self._bait = None
                    doomed.set()
                elif not carries_commands and doomed.is_set():
                    self.swallowed += 1
                    break
                sink.sendall(chunk)
        self._flowing.wait()
        hang_up(source, sink)

    def close(self):
        hang_up(self._listener)
        self._threads[0].join()
        self.cut()
        self._flowing.set()
        for thread in self._threads:
            thread.join()
        for end in (self._listener, *self._ends):
            end.close()
