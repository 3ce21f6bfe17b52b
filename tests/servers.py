"""Real servers for the tests, on the loopback interface."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from pynetdicom import AE, AllStoragePresentationContexts, evt

PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running_orthanc(need, folder, *, users=None, **more):
    """Yield the address of Orthanc's DICOMweb plugin. `more` are further entries of its configuration."""
    program = shutil.which("Orthanc", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    need(program and PLUGIN.exists(), "orthanc and orthanc-dicomweb are not installed")
    config = {
        "HttpPort": (port := unused_port()),
        "RemoteAccessAllowed": False,
        "DicomServerEnabled": False,
        # It has no setting for the interface, so it is told to serve no caller but those listed, on loopback.
        "DicomCheckModalityHost": True,
        "DicomAlwaysAllowEcho": False,
        "DicomAlwaysAllowStore": False,
        "AuthenticationEnabled": bool(users),
        "RegisteredUsers": users or {},
        "StorageDirectory": str(folder / "orthanc"),
        "SyncStorageArea": False,
        "Plugins": [str(PLUGIN)],
        **more,
    }
    (folder / "orthanc.json").write_text(json.dumps(config))
    with subprocess.Popen([program, folder / "orthanc.json"], stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                try:
                    socket.create_connection(("127.0.0.1", port), timeout=30).close()
                    break
                except ConnectionError:
                    assert server.poll() is None, "Orthanc did not start"
                    time.sleep(0.05)
            yield f"http://127.0.0.1:{port}/dicom-web"
        finally:
            server.kill()


def dcmtk(need, name):
    """Return one of DCMTK's programs. pynetdicom installs others under the same names."""
    need(program := shutil.which(name, path=os.defpath), "dcmtk is not installed")
    return program


@contextmanager
def running_archive():
    """Yield the address of a C-STORE receiver, and the list of the modalities that it has been sent."""
    entity, received = AE("ARCHIVE"), []
    entity.supported_contexts = AllStoragePresentationContexts
    handlers = [(evt.EVT_C_STORE, lambda event: received.append(event.dataset.Modality) or 0)]
    server = entity.start_server(("127.0.0.1", 0), block=False, evt_handlers=handlers)
    try:
        yield f"dicom://ARCHIVE@127.0.0.1:{server.server_address[1]}", received
    finally:
        server.shutdown()
