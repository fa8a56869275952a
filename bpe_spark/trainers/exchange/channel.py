"""Open the connections between the leader of training and its tasks.

They carry raw bytes, never pickles. Both ends first prove that they know the job's secret, which
reaches a task only through Spark.
"""

import queue
import socket
import struct
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any, NamedTuple

from bpe_spark.errors import Message, refusal
from bpe_spark.spark.failures import UnreachableError
from bpe_spark.trainers.options import TrainOptions

_HELLO = struct.Struct("<I")  # the task's number
_HANDSHAKE_SECONDS = 5.0
_HANDSHAKE_FAILURES = (OSError, EOFError, AuthenticationError, AssertionError, struct.error)


@dataclass(frozen=True)
class Address:
    """Where a task finds the leader, and the secret that lets it in."""

    host: str
    port: int
    secret: bytes = field(repr=False)
    patience: int  # the seconds after which a host that is silent is taken for gone


class Link(NamedTuple):
    """The leader's end of a connection to a task."""

    task: int  # its number in the job
    connection: Any  # with `send_bytes`, `recv_bytes` and `close`


class Listener:
    """Accepts connections in the background, and queues in `arrivals` those with the secret."""

    def __init__(self, bind_address: str, host: str, secret: bytes, options: TrainOptions) -> None:
        port = options.driver_port
        try:
            family = socket.getaddrinfo(bind_address, None, type=socket.SOCK_STREAM)[0][0]
            self._socket = socket.create_server((bind_address, port), family=family, backlog=1024)
        except (OSError, OverflowError) as error:
            remedy = Message("Change {bind_address} or {driver_port}, or use {exchange:jobs}.")
            problem = f"Cannot listen on {bind_address}, port {port}: {error}"
            raise refusal("{}. {}", problem, remedy) from error
        patience = min(max(int(options.connect_timeout), 5), 3600)
        self.address = Address(host, self._socket.getsockname()[1], secret, patience)
        self.arrivals: queue.SimpleQueue[Link] = queue.SimpleQueue()
        self._answer_seconds = options.slice_timeout
        self._closed = threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # wakes `accept`
        self._socket.close()
        self._hang_up()

    def _hang_up(self) -> None:
        with suppress(queue.Empty):
            while True:
                self.arrivals.get_nowait().connection.close()

    def _accept(self) -> None:
        while not self._closed.is_set():
            try:
                peer, _ = self._socket.accept()
            except OSError:
                self._closed.wait(0.05)
            else:
                threading.Thread(target=self._admit, args=(peer,), daemon=True).start()

    def _admit(self, peer: socket.socket) -> None:
        with peer, suppress(*_HANDSHAKE_FAILURES):
            # Only at this end: an answer may wait long to be read, but a request never does.
            _set_tcp(peer, USER_TIMEOUT=1000 * self.address.patience)
            connection = _connection(peer, self.address.patience)
            try:
                deliver_challenge(connection, self.address.secret)
                answer_challenge(connection, self.address.secret)
                (task,) = _HELLO.unpack(connection.recv_bytes(_HELLO.size))
            except _HANDSHAKE_FAILURES:
                connection.close()
                raise
            _limit_waits(peer, self._answer_seconds)
            self.arrivals.put(Link(task, connection))
            if self._closed.is_set():
                self._hang_up()


def connect(address: Address, task: int) -> Connection:
    """Connect a task to the leader, or raise UnreachableError."""
    try:
        with socket.create_connection((address.host, address.port), _HANDSHAKE_SECONDS) as peer:
            connection = _connection(peer, address.patience)
            answer_challenge(connection, address.secret)
            deliver_challenge(connection, address.secret)
            connection.send_bytes(_HELLO.pack(task))
            _limit_waits(peer, 0)
            return connection
    except _HANDSHAKE_FAILURES as error:
        raise UnreachableError(
            f"Tasks cannot reach the driver at {address.host}, port {address.port} ({error})."
        ) from error


def _connection(peer: socket.socket, patience: int) -> Connection:
    """Wrap a socket for messages, and have it probe the other host.

    A host's kernel answers probes however busy its slice is, so only a cut link times out.
    """
    _set_tcp(peer, KEEPIDLE=patience // 4, KEEPINTVL=patience // 4, KEEPCNT=3)
    peer.setblocking(True)
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    _limit_waits(peer, _HANDSHAKE_SECONDS)
    return Connection(peer.dup().detach())


def _set_tcp(peer: socket.socket, **settings: int) -> None:
    for name, value in settings.items():
        if hasattr(socket, f"TCP_{name}"):  # Linux has them all
            peer.setsockopt(socket.IPPROTO_TCP, getattr(socket, f"TCP_{name}"), value)


def _limit_waits(peer: socket.socket, seconds: float) -> None:
    """Limit how long a read or a write may block, where 0 is no limit.

    The kernel has to do it, because a Connection bypasses Python's socket and its timeout.
    """
    limit = struct.pack("ll", int(seconds), int(seconds % 1 * 1e6))
    for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        peer.setsockopt(socket.SOL_SOCKET, option, limit)
