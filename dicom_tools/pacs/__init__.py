"""Query, fetch and send by DICOMweb or by classic DICOM networking. `receiver` takes in what others send.

Secrets come from the environment: MEDVLM_PACS_TOKEN, or MEDVLM_PACS_USER and MEDVLM_PACS_PASSWORD.
TLS is always verified, against MEDVLM_PACS_CA if that is set. MEDVLM_PACS_CERT is our certificate with its key.
No error repeats a URL or a server's reply, since those can hold a patient's ID.
"""

from dicom_tools.pacs.archive import Archive, PacsError, PacsUnavailable
from dicom_tools.pacs.choice import destination
from dicom_tools.pacs.classic import DicomNode
from dicom_tools.pacs.web import DicomWeb

__all__ = ["Archive", "DicomNode", "DicomWeb", "PacsError", "PacsUnavailable", "destination"]
