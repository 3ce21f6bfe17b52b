"""A storage node: it takes objects by C-STORE, within limits, and acknowledges each once it has been saved."""

from __future__ import annotations

import os
import socket
import socketserver
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from typing import Any

from pydicom import uid
from pynetdicom import AE, build_context, evt
from pynetdicom.service_class import StorageServiceClass
from pynetdicom.sop_class import Verification, uid_to_service_class  # type: ignore[attr-defined]
from pynetdicom.transport import ThreadedAssociationServer

from dicom_tools.decoding import DECODERS, LOSSY_SYNTAXES
from dicom_tools.errors import InputError
from dicom_tools.pacs.titles import ANY_TITLE, Caller, own_title

MAX_ASSOCIATIONS = 16
MAX_OBJECT_BYTES = 1 << 30
MAX_PDU_BYTES = 1 << 20
SILENCE_S = 60.0

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_CALLER_NOT_KNOWN = (0x01, 0x01, 0x03)  # For good, by the service's user, for its calling AE title.

# In order of preference, since a sender that offers several converts to the one that we choose.
_EXACT = [
    *(uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian),
    *(syntax for syntax in DECODERS if syntax not in LOSSY_SYNTAXES),
    uid.DeflatedExplicitVRLittleEndian,
]

Save = Callable[[bytes], None]


def store(save: Save, event: evt.Event) -> int:
    """Hand a C-STORE's object to `save` as the bytes of a DICOM file, and return the status to answer with."""
    try:
        save(event.encoded_dataset())
    except InputError:
        return CANNOT_UNDERSTAND
    except OSError:
        return OUT_OF_RESOURCES
    return SUCCESS


class _Meter:
    """Breaks off a connection that sends too much. pynetdicom would gather any amount in memory."""

    def __init__(self, receive: Callable[[int], bytearray]) -> None:
        self._receive, self.size = receive, 0

    def __call__(self, size: int) -> bytearray:
        self.size += size
        if size > MAX_PDU_BYTES or self.size > MAX_OBJECT_BYTES:
            raise OSError("too large")
        return self._receive(size)


class Receiver(ThreadedAssociationServer):
    """Made by `receiving`."""

    daemon_threads, block_on_close, request_queue_size = True, False, 4 * MAX_ASSOCIATIONS

    def configure(self, save: Save, callers: Sequence[Caller], tls: ssl.SSLContext | None, lossy: bool) -> None:
        """Say what to do with objects, and whose to take."""
        self._save, self._callers, self._tls = save, callers, tls
        self._syntaxes = [*_EXACT, *sorted(LOSSY_SYNTAXES if lossy else ())]
        self._last_heard = time.monotonic()
        self._connections = threading.BoundedSemaphore(2 * MAX_ASSOCIATIONS)  # Those beyond the limit get a refusal.
        self.bind(evt.EVT_CONN_OPEN, self._meter)
        self.bind(evt.EVT_REQUESTED, self._negotiate)
        self.bind(evt.EVT_C_STORE, self._store)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Hang up on an address that is not listed, before reading anything from it."""
        is_listed = not self._callers or any(caller.is_at(client_address[0]) for caller in self._callers)
        return is_listed and self._connections.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        """Serve a connection to its end. Its own thread shakes hands, so that a silent caller holds up no other."""
        try:
            request.settimeout(SILENCE_S)
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with suppress(OSError), self._tls.wrap_socket(request, server_side=True) if self._tls else request as own:
                super().finish_request(own, client_address)
                for association in self.active_associations:
                    if (association.requestor.address, association.requestor.port) == client_address[:2]:
                        association.join()
        finally:
            self._connections.release()

    def _meter(self, event: evt.Event) -> None:
        connection: Any = event.assoc.dul.socket
        connection.recv = _Meter(connection.recv)

    def _negotiate(self, event: evt.Event) -> None:
        """Support whatever kind of object it offers. Listing all kinds beforehand would slow every association."""
        association = event.assoc
        request: Any = association.requestor.primitive
        here = (caller for caller in self._callers if caller.is_at(association.requestor.address or ""))
        if self._callers and not any(caller.title in (ANY_TITLE, request.calling_ae_title.strip()) for caller in here):
            association.acse.send_reject(*_CALLER_NOT_KNOWN)
            association.kill()
            return
        offered = {context.abstract_syntax for context in request.presentation_context_definition_list}
        storable = (sop_class for sop_class in offered if uid_to_service_class(sop_class) is StorageServiceClass)
        contexts = [build_context(sop_class, self._syntaxes) for sop_class in storable]
        association.acceptor.supported_contexts = [build_context(Verification), *contexts]

    def _store(self, event: evt.Event) -> int:
        event.assoc.dul.socket.recv.size = 0  # type: ignore[union-attr]
        self._last_heard = time.monotonic()
        return store(self._save, event)

    @contextmanager
    def watchdog(self, silence_s: float, give_up: Callable[[], None]) -> Iterator[None]:
        """Call `give_up` if, during the block, no object arrives for so long."""
        done = threading.Event()

        def watch() -> None:
            while not done.wait(self._last_heard + silence_s - time.monotonic()):
                if time.monotonic() - self._last_heard >= silence_s:
                    with suppress(OSError):
                        give_up()
                    return

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            done.set()


@contextmanager
def receiving(
    address: tuple[str, int], save: Save, *, callers: Sequence[Caller] = (), tls: bool = False, lossy: bool = True
) -> Iterator[Receiver]:
    """Listen during the block, as MEDVLM_PACS_TITLE or MEDVLM.

    Args:
        address: An IP address and a port. Unless it is a loopback address, `callers` are needed.
        save: Gets each object as the bytes of a file, in several threads. An InputError or OSError refuses the object.
        tls: Use the certificate in MEDVLM_PACS_CERT. With MEDVLM_PACS_CA, callers must show theirs.
        lossy: Take lossy transfer syntaxes from a caller that offers no other.
    """
    check_address(address, callers)
    entity = AE(own_title())
    entity.maximum_associations, entity.maximum_pdu_size = MAX_ASSOCIATIONS, MAX_PDU_BYTES
    entity.acse_timeout = entity.dimse_timeout = entity.network_timeout = SILENCE_S
    context = _server_context() if tls else None
    try:
        server: Any = entity.make_server(address, contexts=[build_context(Verification)], server_class=Receiver)
    except OSError as error:
        raise InputError(f"cannot listen on port {address[1]}: {str(error.strerror).lower()}") from None
    server.configure(save, callers, context, lossy)
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    try:
        yield server
    finally:
        socketserver.BaseServer.shutdown(server)  # pynetdicom's own serves only a server that it has started itself.
        server.server_close()
        for association in server.active_associations:
            association.abort()


def check_address(address: tuple[str, int], callers: Sequence[Caller]) -> None:
    """Refuse to listen to the network for anyone."""
    try:
        is_loopback = ip_address(address[0]).is_loopback
    except ValueError:
        raise InputError("give the address to listen on as an IP address, such as 127.0.0.1") from None
    if not 0 <= address[1] < 1 << 16:
        raise InputError("a port is a number up to 65535")
    if not (is_loopback or callers):
        raise InputError("listening beyond this machine needs a list of callers: give --allow TITLE@IP for each")


def _server_context() -> ssl.SSLContext:
    if not (certificate := os.environ.get("MEDVLM_PACS_CERT")):
        raise InputError("receiving over TLS needs our certificate and its key in the file MEDVLM_PACS_CERT")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    if authorities := os.environ.get("MEDVLM_PACS_CA"):
        context.load_verify_locations(authorities)
        context.verify_mode = ssl.CERT_REQUIRED
    return context
