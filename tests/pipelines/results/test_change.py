import pytest

from dicom_tools import Measurement
from pipelines.results.change import difference, doubling_days


def size(value, below=0.1, above=0.1):
    return Measurement("long axis", value, value - below, value + above, "mm")


def test_errors_add_in_squares_on_the_side_where_they_act():
    change = difference(size(10, below=0.6, above=3), size(14, below=4, above=0.8))
    assert (change.low, change.value, change.high) == pytest.approx((-1, 4, 5))


def test_doubling_the_diameter_is_three_doublings():
    assert doubling_days(size(8), size(16), "2024-01-01", "2024-03-31") == pytest.approx(30)


@pytest.mark.parametrize(
    ("later", "dates"),
    [(7, ("2024-01-01", "2024-03-31")), (8.1, ("2024-01-01", "2024-03-31")), (16, ("", "")), (16, ("2024-01-01", ""))],
)
def test_no_doubling_time_without_growth_or_dates(later, dates):
    assert doubling_days(size(8), size(later), *dates) is None
