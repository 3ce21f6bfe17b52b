import pickle

import imagecodecs
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pydicom.encaps import encapsulate

from dicom_tools import InputError, read_volume, slice_store
from dicom_tools.ct_writer import write_ct_series
from dicom_tools.decoding import Encoding, decode, to_hu
from tests.dicom_tools.scans import edit, make_volume

VOLUME = make_volume(shape=(40, 36))
ENCODERS = {
    uid.JPEG2000Lossless: lambda plane: imagecodecs.jpeg2k_encode(plane, codecformat="j2k", reversible=True),
    uid.JPEGLSLossless: lambda plane: imagecodecs.jpegls_encode(plane.view("u2")),
    uid.JPEGLosslessSV1: lambda plane: imagecodecs.jpeg8_encode(plane.view("u2"), lossless=True, bitspersample=16),
}


def compress(paths, syntax, keep=slice(None)):
    for path in paths:
        image = pydicom.dcmread(path)
        image.add_new("PixelData", "OB", encapsulate([ENCODERS[syntax](image.pixel_array)[keep]], 2))
        image.file_meta.TransferSyntaxUID = syntax
        image.save_as(path)
    return paths


@given(word=st.integers(0, 65535), bits=st.integers(2, 16), signed=st.booleans(), low=st.integers(0, 14))
def test_only_the_stored_bits_count(word, bits, signed, low):
    low = min(low, 16 - bits)
    value = word >> low & (1 << bits) - 1
    expected = value - (1 << bits) if signed and value >> bits - 1 else value
    assert decode(word.to_bytes(2, "little"), Encoding("", 1, 1, 16, bits, low + bits - 1, signed)) == expected


@given(
    dtype=st.sampled_from(["u1", "<i2", ">i2", "<u2", ">u2", "i4"]),
    value=st.integers(0, 65535),
    slope=st.sampled_from([1, 2, -1, 0.5]),
    intercept=st.sampled_from([0, -1024, -32768, 40000, 0.25]),
)
def test_rescaling_never_overflows(dtype, value, slope, intercept):
    stored = np.array([value]).astype(dtype)
    assert to_hu(stored, slope, intercept)[0] == int(stored[0]) * slope + intercept


def test_one_slice_beyond_int16_widens_the_volume(tmp_path):
    paths = write_ct_series(VOLUME, tmp_path)
    assert read_volume(tmp_path).hu.dtype == np.int16
    edit(paths[3:4], RescaleIntercept=32700)
    np.testing.assert_array_equal(read_volume(tmp_path).hu, VOLUME.hu + np.eye(6)[3] * 32700)


@pytest.mark.parametrize("syntax", ENCODERS)
def test_compressed_slices_decode_and_damaged_ones_are_refused(tmp_path, syntax, monkeypatch):
    monkeypatch.setattr(slice_store, "usable_cores", lambda: 2)
    paths = compress(write_ct_series(VOLUME, tmp_path), syntax)
    np.testing.assert_array_equal(read_volume(tmp_path).hu, VOLUME.hu)
    edit(paths, Rows=VOLUME.shape[0], Columns=VOLUME.shape[1])
    with pytest.raises(InputError, match="damaged PixelData"):
        read_volume(tmp_path).slice(0)
    compress(write_ct_series(VOLUME, tmp_path)[:1], syntax, keep=slice(-200))
    with pytest.raises(InputError, match="0001.dcm has damaged PixelData"):
        read_volume(tmp_path).slice(0)
    paths[1].write_bytes(paths[1].read_bytes()[:-50])  # One at an end would only be left out.
    with pytest.raises(InputError, match="0002.dcm is cut short"):
        read_volume(tmp_path)


@pytest.mark.parametrize(("fragments", "table"), [(1, False), (2, True), (2, False)])
def test_compressed_multi_frame(tmp_path, fragments, table):
    image = pydicom.dcmread(write_ct_series(VOLUME, tmp_path)[0])
    image.SOPClassUID, image.NumberOfFrames = uid.EnhancedCTImageStorage, 6
    image.PerFrameFunctionalGroupsSequence = [pydicom.Dataset() for _ in range(6)]
    for n, frame in enumerate(image.PerFrameFunctionalGroupsSequence):
        frame.PlanePositionSequence = [pydicom.Dataset()]
        frame.PlanePositionSequence[0].ImagePositionPatient = [0, 0, -n]
    image.file_meta.TransferSyntaxUID = uid.JPEGLSLossless
    frames = [ENCODERS[uid.JPEGLSLossless](plane.copy()) for plane in VOLUME.hu.T]
    image.add_new("PixelData", "OB", encapsulate(frames, fragments, has_bot=table))
    image.save_as(tmp_path / "enhanced")
    volume = read_volume(tmp_path / "enhanced")
    np.testing.assert_array_equal(volume.hu, VOLUME.hu[:, :, ::-1])
    assert [source.frame for source in volume.sources] == [6, 5, 4, 3, 2, 1]


def test_only_the_slices_asked_for_are_read_and_they_are_cached(tmp_path):
    paths = write_ct_series(VOLUME, tmp_path)
    volume = pickle.loads(pickle.dumps(read_volume(tmp_path)))
    volume.slice(2)
    for path in paths[:4]:
        path.unlink()
    np.testing.assert_array_equal(volume.slices([5, 2]), VOLUME.hu[:, :, [5, 2]])
    assert volume.slice(2).flags.f_contiguous
    with pytest.raises(InputError, match="0001.dcm"):
        volume.slice(0)
