import numpy as np
import pytest

from dicom_tools import Volume, header
from dicom_tools.ct_writer import write_ct_series
from dicom_tools.files import as_file


@pytest.mark.filterwarnings("ignore:Unknown encoding")
def test_a_known_form_gives_what_parsing_gives_whatever_byte_is_damaged(tmp_path):
    first, second = write_ct_series(Volume(np.zeros((8, 8, 2), np.int16), np.eye(4)), tmp_path)
    sound, rng, forms, hits = second.read_bytes(), np.random.default_rng(0), header._FORMS[False], 0
    for at in rng.permutation(len(sound))[:400]:
        second.write_bytes(sound)
        forms.clear()
        header.read_header(as_file(first)), header.read_header(as_file(second))
        second.write_bytes(damaged := sound[:at] + bytes([rng.integers(256)]) + sound[at + 1 :])
        hits += any(form.read(damaged) for form, *_ in forms)
        by_form = header.read_header(as_file(second))
        forms.clear()
        assert by_form == header.read_header(as_file(second))
    assert 100 < hits < 350
