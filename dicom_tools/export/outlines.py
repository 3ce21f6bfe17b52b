"""Outlines on a scan's stored slices: as DICOM Segmentations, or as NIfTI label maps."""

from __future__ import annotations

import gzip
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import highdicom as hd
import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.sr.codedict import codes
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian

from dicom_tools.ct_writer import decimals
from dicom_tools.export.concepts import category_and_type, site_and_side
from dicom_tools.export.group import Group, frame_of_reference
from dicom_tools.export.identity import MANUFACTURER, UTF_8, Algorithm, one_value, study_identity, without_warnings
from dicom_tools.uids import stable_uid
from dicom_tools.volume import Volume

SERIES_NUMBER = 9003
MAX_LABELS = 255
LIGHTNESS, CHROMA, GOLDEN_ANGLE = 70.0, 50.0, 2.4


@dataclass
class Layer:
    """Outlines on one volume that do not overlap, so that a label map holds them. Group n has the value n + 1.

    Attributes:
        planes: By the stored slice's k, the labels [j, i] of each slice that has any.
    """

    volume: Volume
    groups: list[Group] = field(default_factory=list)
    planes: dict[int, np.ndarray] = field(default_factory=dict)


def layers(groups: Sequence[Group]) -> list[Layer]:
    """Draw the groups' outlines on the stored images. There is one layer for each volume, unless outlines overlap."""
    made: list[Layer] = []
    for group in groups:
        volume = group.volume.stored
        if not (masks := _masks(group, volume)):
            continue
        has_room = (layer for layer in made if layer.volume is volume and len(layer.groups) < MAX_LABELS)
        free = (x for x in has_room if not any(x.planes[k][mask].any() for k, mask in masks.items() if k in x.planes))
        if not (layer := next(free, None)):
            made.append(layer := Layer(volume))
        layer.groups.append(group)
        for k, mask in masks.items():
            layer.planes.setdefault(k, np.zeros(mask.shape, np.uint8))[mask] = len(layer.groups)
    return made


def _masks(group: Group, volume: Volume) -> dict[int, np.ndarray]:
    """Where slices were resampled, each stored image is cut at its own true place."""
    if not (outline := group.finding.outline):
        return {}
    ends = volume.to_voxel(outline.grid.to_lps(np.array(list(np.ndindex(2, 2, 2))) * np.add(outline.shape, 1) - 1))
    places, ks = np.unique(volume.source_ks, return_index=True)
    near = (places >= ends[:, 2].min()) & (places <= ends[:, 2].max())
    masks = {int(k): outline.slice(volume, place).T for k, place in zip(ks[near], places[near], strict=True)}
    return {k: mask for k, mask in masks.items() if mask.any()}


def label_map(layer: Layer) -> tuple[bytes, bytes]:
    """Return a .nii.gz file on the grid of a volume file, and a JSON file that names its values."""
    import nibabel

    labels = np.zeros(layer.volume.shape, np.uint8, order="F")
    for k, plane in layer.planes.items():
        labels[:, :, k] = plane.T
    image = nibabel.Nifti1Image(labels, layer.volume.affine)
    image.header.set_xyzt_units("mm")
    image.header.set_intent("label")
    names = {str(value): group.name for value, group in enumerate(layer.groups, 1)}
    return gzip.compress(image.to_bytes(), 1, mtime=0), json.dumps(names, indent=1, ensure_ascii=False).encode()


def segmentation(layer: Layer, algorithm: Algorithm, *, number: int = 1) -> Dataset:
    """Make a binary SEG on the images of a volume that `can_reference` accepts. Its UIDs follow from its content."""
    volume, ks = layer.volume, sorted(layer.planes)
    content = [(g.name, g.uid, g.finding.site, g.finding.outline, g.drawn_by) for g in layer.groups]
    with without_warnings():
        identity = study_identity(volume.header(0))
        uid = stable_uid("segmentation", volume.sources[0], algorithm, number, content)
        seg = hd.seg.Segmentation(
            [_source(identity, volume, k) for k in ks],
            np.stack([layer.planes[k] for k in ks]),
            "BINARY",
            [_segment(value, group, algorithm) for value, group in enumerate(layer.groups, 1)],
            series_instance_uid=stable_uid("series", uid),
            series_number=SERIES_NUMBER + number - 1,
            sop_instance_uid=uid,
            instance_number=1,
            device_serial_number=algorithm.device_uid,
            content_label="OUTLINES",
            series_description="Outlines (research use)",
            specific_character_set=UTF_8,
            **algorithm.equipment,
        )
    _cite_sources(seg, volume)
    return seg


def _segment(number: int, group: Group, algorithm: Algorithm) -> hd.seg.SegmentDescription:
    (category, kind), (site, side) = category_and_type(group.finding), site_and_side(group.finding)
    hue = number * GOLDEN_ANGLE  # OHIF warns of a segment without a colour.
    made_by = hd.AlgorithmIdentificationSequence(MANUFACTURER, codes.DCM.ArtificialIntelligence, algorithm.version)
    segment = hd.seg.SegmentDescription(
        number,
        one_value(group.name),
        category,
        kind,
        "AUTOMATIC" if group.drawn_by is None else "MANUAL",
        made_by if group.drawn_by is None else None,
        tracking_uid=group.uid,
        tracking_id=group.name,
        anatomic_regions=[site] if site and site != kind else None,
        display_color=hd.color.CIELabColor(LIGHTNESS, CHROMA * np.cos(hue), CHROMA * np.sin(hue)),
    )
    if side and site == kind:
        modified = segment.SegmentedPropertyTypeCodeSequence[0]
        modified.SegmentedPropertyTypeModifierCodeSequence = [hd.sr.CodedConcept.from_code(side)]
    return segment


def _source(identity: Dataset, volume: Volume, k: int) -> Dataset:
    """Describe slice `k` as a plain CT image, whatever its file is: highdicom trusts headers that we do not."""
    image, spacing = Dataset(dict(identity.items())), volume.spacing_mm
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    image.SOPClassUID, image.SOPInstanceUID = CTImageStorage, f"2.25.{k}"
    image.SeriesInstanceUID, image.FrameOfReferenceUID = volume.sources[0].series_uid, frame_of_reference(volume)
    image.Modality, (image.Columns, image.Rows) = "CT", volume.shape[:2]
    image.ImageOrientationPatient = decimals((volume.affine_lps[:3, :2] / spacing[:2]).T.ravel())
    image.ImagePositionPatient = decimals(volume.to_lps((0, 0, volume.source_ks[k])))
    image.PixelSpacing = decimals(spacing[1::-1])
    image.SliceThickness = image.SpacingBetweenSlices = decimals(spacing[2:])[0]
    return image


def _cite_sources(seg: Dataset, volume: Volume) -> None:
    """Put the stored images, and their frames, in the place of those that `_source` described."""
    cited: dict[str, dict[str, Dataset]] = defaultdict(dict)
    references = (f.DerivationImageSequence[0].SourceImageSequence[0] for f in seg.PerFrameFunctionalGroupsSequence)
    for reference in {id(reference): reference for reference in references}.values():  # Frames share them.
        source = volume.sources[int(reference.ReferencedSOPInstanceUID.rpartition(".")[2])]
        cited[source.series_uid][source.sop_instance_uid] = instance = Dataset()
        for item in (reference, instance):
            item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = source.sop_class_uid, source.sop_instance_uid
        if source.frame:
            reference.ReferencedFrameNumber = source.frame
    seg.ReferencedSeriesSequence = [Dataset() for _ in cited]
    for series, (uid, instances) in zip(seg.ReferencedSeriesSequence, cited.items(), strict=True):
        series.SeriesInstanceUID, series.ReferencedInstanceSequence = uid, list(instances.values())
    seg.pop("SourceImageSequence", None)
