import pytest

from dicom_tools import InputError, Volume
from dicom_tools.ct_writer import write_ct_series
from dicom_tools.discovery import find_studies
from medvlm_num.study import Request, Scans
from tests.dicom_tools.scans import edit
from tests.pipelines.stand_in import BALL_LPS, ball_volume


@pytest.fixture
def scans(tmp_path):
    """Series 1 is the default, 2 is thicker, and 3 lies further down."""
    lower = ball_volume()
    lower.affine[2, 3] -= 100
    volumes = ball_volume(), ball_volume(spacing_mm=(1, 1, 3), shape=(64, 56, 7)), Volume(lower.hu, lower.affine)
    for number, volume in enumerate(volumes, 1):
        write_ct_series(volume, tmp_path / f"s{number}", series_number=number)
    return Scans(find_studies(tmp_path)[0])


def test_a_request_goes_to_the_series_that_it_means(scans, tmp_path):
    requests = [
        Request(lps=BALL_LPS),
        Request(lps=BALL_LPS, series="2"),
        Request(lps=BALL_LPS, folder=str(tmp_path / "s2")),
        Request(lps=(6, -4, -90)),
    ]
    assert [scans.target(request).volume.series.number for request in requests] == [1, 2, 2, 3]
    assert [volume.series.number for volume in scans.covering()] == [1, 3]


def test_an_image_number_needs_its_series_where_several_have_it(scans):
    assert tuple(scans.target(Request(image=4, pixel=(35, 26), series="2")).point_lps) == BALL_LPS
    with pytest.raises(InputError, match="name the series"):
        scans.target(Request(image=4, pixel=(35, 26)))
    with pytest.raises(InputError, match="series 9 names no"):
        scans.target(Request(lps=BALL_LPS, series="9"))


def test_an_image_that_one_phase_alone_has_chooses_that_phase(tmp_path):
    for number in (1, 2, 3):
        paths = write_ct_series(ball_volume(), tmp_path, series_number=number)
        edit(paths, InstanceNumber=lambda index, first=100 * number: first + index)
    for request in (Request(image=206, pixel=(3, 3)), Request(question="How wide is the body on image 206?")):
        assert Scans.read(tmp_path, exact=True, requests=[request]).default.series.number == 2
