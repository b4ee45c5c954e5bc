"""A network that delivers some of what a server says in two pieces."""

import contextlib
import random
import socket
import socketserver
import threading
import time


def _pump(source, sink, share):
    rng = random.Random(0)
    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            cut = rng.randrange(len(data)) if rng.random() < share else 0
            if cut:
                sink.sendall(data[:cut])
                time.sleep(0.002)
            sink.sendall(data[cut:])
        sink.shutdown(socket.SHUT_WR)


@contextlib.contextmanager
def choppy(port):
    """Yields a port that leads to `port`."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as upstream:
                threading.Thread(target=_pump, args=(self.request, upstream, 0), daemon=True).start()
                _pump(upstream, self.request, 0.3)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
