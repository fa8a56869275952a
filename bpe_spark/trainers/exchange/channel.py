"""The connections between the driver and its resident slices.

They carry raw bytes, never pickles. Both ends first prove that they know the run's secret, which
reaches a slice only inside its Spark task.
"""

import queue
import secrets
import socket
import struct
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge

from bpe_spark.errors import refusal
from bpe_spark.spark.failures import UnreachableError
from bpe_spark.trainers.messages import SliceBuilder, unpack_request
from bpe_spark.trainers.options import TrainOptions
from bpe_spark.trainers.slicing import SliceRows

FINISHED = b""
_HELLO = struct.Struct("<II")  # the job's generation, and the slice's index
_HANDSHAKE_SECONDS = 5.0
_HANDSHAKE_FAILURES = (OSError, EOFError, AuthenticationError, AssertionError, struct.error)


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    secret: bytes = field(repr=False)
    patience: int  # the seconds after which a host that is silent is taken for gone


@dataclass
class Link:
    """The driver's end of a connection, and how many merges it has sent there."""

    generation: int
    index: int
    connection: Connection
    merges: int = 0


class Listener:
    """Puts each slice that connects into `arrivals`. Each handshake has its own thread."""

    def __init__(
        self, bind_address: str, port: int, host: str, options: TrainOptions, secret: bytes = b""
    ) -> None:
        try:
            family = socket.getaddrinfo(bind_address, None, type=socket.SOCK_STREAM)[0][0]
            self._socket = socket.create_server((bind_address, port), family=family, backlog=1024)
        except (OSError, OverflowError) as error:
            raise refusal(
                "Cannot listen on {}, port {}: {}. "
                "Change {bind_address} or {driver_port}, or use {exchange:jobs}.",
                *(bind_address, port, error),
            ) from error
        self.address = Address(
            host,
            self._socket.getsockname()[1],
            secret or secrets.token_bytes(32),
            min(max(int(options.connect_timeout), 5), 3600),
        )
        self.arrivals: queue.SimpleQueue[Link] = queue.SimpleQueue()
        self._io_seconds = options.slice_timeout
        self._closed = threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # wakes `accept`
        self._socket.close()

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
            # Only here, since an answer may wait long to be read. A request never does.
            _set_tcp(peer, USER_TIMEOUT=1000 * self.address.patience)
            connection = _connection(peer, self.address.patience)
            try:
                deliver_challenge(connection, self.address.secret)
                answer_challenge(connection, self.address.secret)
                generation, index = _HELLO.unpack(connection.recv_bytes(_HELLO.size))
            except _HANDSHAKE_FAILURES:
                connection.close()
                raise
            _limit_waits(peer, self._io_seconds)
            self.arrivals.put(Link(generation, index, connection))


def serve_slice(
    address: Address, generation: int, build: SliceBuilder, numbered_rows: tuple[int, SliceRows]
) -> None:
    """A slice's whole task. It connects first, so the driver soon knows how many slots it has."""
    index, rows = numbered_rows
    with _connect(address, _HELLO.pack(generation, index)) as connection:
        words = None
        while (message := connection.recv_bytes()) != FINISHED:
            words = words or rows.load(build)
            connection.send_bytes(words.answer(*unpack_request(message)))


def hold_slot(address: Address, generation: int, index: int) -> None:
    """A task that only tells the driver that it got a slot, and waits to be cancelled."""
    with (
        suppress(OSError, EOFError),
        _connect(address, _HELLO.pack(generation, index)) as connection,
    ):
        connection.recv_bytes()


def _connect(address: Address, hello: bytes) -> Connection:
    try:
        with socket.create_connection((address.host, address.port), _HANDSHAKE_SECONDS) as peer:
            connection = _connection(peer, address.patience)
            answer_challenge(connection, address.secret)
            deliver_challenge(connection, address.secret)
            connection.send_bytes(hello)
            _limit_waits(peer, 0)
            return connection
    except _HANDSHAKE_FAILURES as error:
        raise UnreachableError(
            f"Tasks cannot reach the driver at {address.host}, port {address.port} ({error})."
        ) from error


def _connection(peer: socket.socket, patience: int) -> Connection:
    """A host's kernel answers probes however busy its slice is, so only a cut link times out."""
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
    """In the kernel, because a Connection reads the descriptor itself. 0 is no limit."""
    limit = struct.pack("ll", int(seconds), int(seconds % 1 * 1e6))
    for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        peer.setsockopt(socket.SOL_SOCKET, option, limit)
