"""Write a volume as a DICOM CT series, for phantoms and tests."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import UID, CTImageStorage, ExplicitVRLittleEndian, generate_uid
from pydicom.valuerep import format_number_as_ds

from dicom_tools.errors import InputError
from dicom_tools.volume import Volume


def write_ct_series(
    volume: Volume,
    folder: str | os.PathLike[str],
    *,
    patient_id: str = "PHANTOM",
    patient_name: str = "Phantom^Test",
    patient_birth_date: str = "",
    study_date: str = "2020-01-01",
    accession_number: str = "",
    series_number: int = 1,
    description: str = "",
    study_uid: str = "",
    series_uid: str = "",
    frame_of_reference_uid: str = "",
) -> list[Path]:
    """Write one CT Image file per slice, with the volume's exact geometry; slice k is image k + 1.

    Values are rounded to whole HU. Dates are ISO 8601. UIDs that are not given are derived: the study's from the
    patient, date and accession number, and the series' from the study, its number and its content. So the same
    call writes the same bytes, and series of one patient and date share a study and a frame of reference.

    Returns:
        The files, in order of k. Their names hold the series number, so series can share a folder.
    """
    affine, hu = volume.affine_lps, volume.hu
    directions = affine[:3, :2] / volume.spacing_mm[:2]
    if abs(directions[:, 0] @ directions[:, 1]) > 1e-4:
        raise InputError("DICOM needs the i and j axes at right angles")
    if not -32768 <= hu.min() <= hu.max() <= 32767:
        raise InputError("the values do not fit 16 bits")
    planes = np.ascontiguousarray((np.rint(hu) if hu.dtype.kind == "f" else hu).T, "<i2")
    study_uid = study_uid or _uid("study", patient_id, study_date, accession_number)
    series_uid = series_uid or _uid(study_uid, series_number, affine.tolist(), hashlib.sha256(planes.data).hexdigest())

    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    tags = {
        "SpecificCharacterSet": "ISO_IR 192",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "SOPClassUID": CTImageStorage,
        "Modality": "CT",
        "Manufacturer": "medvlm-num",
        "PatientID": patient_id,
        "PatientName": patient_name,
        "PatientBirthDate": patient_birth_date.replace("-", ""),
        "StudyInstanceUID": study_uid,
        "StudyDate": study_date.replace("-", ""),
        "StudyTime": "120000",
        "StudyID": "1",
        "AccessionNumber": accession_number,
        "SeriesInstanceUID": series_uid,
        "SeriesNumber": series_number,
        "SeriesDescription": description,
        "FrameOfReferenceUID": frame_of_reference_uid or _uid("frame", study_uid),
        "BodyPartExamined": "WHOLEBODY",
        "PatientPosition": "HFS",
        "AcquisitionNumber": 1,
        "ImageOrientationPatient": decimals(directions.T.ravel()),
        "PixelSpacing": decimals(volume.spacing_mm[1::-1]),
        "SliceThickness": decimals(volume.spacing_mm[2:])[0],
        "Rows": volume.shape[1],
        "Columns": volume.shape[0],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 1,
        "RescaleIntercept": 0,
        "RescaleSlope": 1,
        "RescaleType": "HU",
        "WindowCenter": 40,
        "WindowWidth": 400,
        **dict.fromkeys(["PatientSex", "ReferringPhysicianName", "PositionReferenceIndicator", "KVP"]),
    }
    for keyword, value in tags.items():
        setattr(image, keyword, value)

    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = [Path(folder, f"CT{series_number:03d}_{k + 1:04d}.dcm") for k in range(len(planes))]
    for k, path in enumerate(paths):
        image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = _uid(series_uid, k)
        image.InstanceNumber = k + 1
        image.ImagePositionPatient = decimals(volume.to_lps((0, 0, k)))
        image.add_new("PixelData", "OW", planes[k].tobytes())
        image.save_as(path, enforce_file_format=True)
    return paths


def _uid(*parts: object) -> UID:
    return generate_uid(entropy_srcs=[repr(parts)])


def decimals(values: np.ndarray) -> list[str]:
    """Return numbers as DICOM's decimal strings."""
    return [format_number_as_ds(round(float(value), 12) + 0.0) for value in values]
