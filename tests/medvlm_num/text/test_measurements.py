import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.text import score_captions
from dicom_tools import InputError
from medvlm_num.text import find_measurements
from medvlm_num.text.gaps import MAX_TEXT_CHARACTERS


def summary(text):
    return "; ".join(
        " ".join([*(f"{v:g}" for v in m.values), m.unit, *["prior"] * m.prior]) for m in find_measurements(text)
    )


FORMS = {
    "14 mm": "14 mm",
    "7mm": "7 mm",
    "a 5-mm nodule, 20-mm-wide": "5 mm; 20 mm",
    "1.2 x 3.4 cm, 5x6 cm": "12 34 mm; 50 60 mm",
    "11\u2009×\u20099\u200amm and 4\u00a0cm": "11 9 mm; 40 mm",
    "2 x 3 x 4 cm": "20 30 40 mm",
    "21 mm X 16 mm": "21 16 mm",
    "3cmx2cm": "30 20 mm",
    "2×3-cm, 3.5- × 2.5-cm, 2-by-3-cm": "20 30 mm; 35 25 mm; 20 30 mm",
    "12,5 mm; 3,1 x 2,4 cm; 3·5 cm": "12.5 mm; 31 24 mm; 35 mm",
    "1,250 cm": "12.5 mm",
    "30 cm3, 45 cc, 2 cm³, 8 cm(3), 3 cubic centimeters": "30000 mm3; 45000 mm3; 2000 mm3; 8000 mm3; 3000 mm3",
    "1,200 mL of fluid": "1.2e+06 mm3",
    "45/30 mm, 3*2 cm, 3∗2 cms, 57mm/31mm": "45 30 mm; 30 20 mm; 30 20 mm; 57 31 mm",
    "150 mm2, 2 cm², 2 sq. cm, 3 cm^2": "150 mm2; 200 mm2; 200 mm2; 300 mm2",
    "40 HU, -80 UH, \u221270 Hounsfield units": "40 HU; -80 HU; -70 HU",
    "20-40 HU; -20 to -80 HU; between -100 and -30 HU": "20 40 HU; -20 -80 HU; -100 -30 HU",
    "mean HU = -30, HU of 35": "-30 HU; 35 HU",
    "Adenoma - 8 HU": "8 HU",
    "2-3 mm; 1–2 cm; 3- to 4-mm; 2 mm to 1 cm": "2 3 mm; 10 20 mm; 3 4 mm; 2 10 mm",
    "a lesion 2 to 3 cm wide": "20 30 mm",
    "3 centimeters, 2 cms, two millimetres, 4 centímetros": "30 mm; 20 mm; 2 mm; 40 mm",
    "subcentimeter nodes": "10 mm",
    "3 by 4 cm, 3 por 4 cm, 3 sur 4 cm": "30 40 mm; 30 40 mm; 30 40 mm",
    "4 × 5 × 6 cm3; 4 × 5 mm2": "40 50 60 mm; 4 5 mm",
    "2, 4 and 7 mm": "2 mm; 4 mm; 7 mm",
    "2 x 3 and 4 x 5 cm": "20 30 mm; 40 50 mm",
    "3 cm (AP) x 2 cm (TR) x 4 cm (CC)": "30 20 40 mm",
    "4 AP x 3 ML x 2 CC mm": "4 3 2 mm",
    "3 cm in length by 2 cm in width": "30 20 mm",
    "1.2 cm x 8 mm": "12 8 mm",
    "a .8 cm cyst and a 2 cm. x 3 cm. mass": "8 mm; 20 30 mm",
    "2 inches, 1 1/2 inch, 3 in. in length, ½ cm": "50.8 mm; 38.1 mm; 76.2 mm; 5 mm",
    "1.2 x\n0.8\ncm": "12 8 mm",
    "5 ± 2 mm": "5 mm",
    "10 000 mm3; -45 to +20 HU": "10000 mm3; -45 20 HU",
    "12 (mm)": "12 mm",
    "2. 5 mm nodule": "5 mm",
    "nodule.8 mm": "8 mm",
    "9 mm (normal < 6 mm), 12 mm (normal 2 to 4 mm)": "9 mm; 12 mm",
    "A 5 mm nodule on 5 mm slices": "5 mm",
    "image 45, 9 mm; images 45 and 47, 9 mm; segments 6, 7 and 8, 5 mm": "9 mm; 9 mm; 5 mm",
    "In 2015 and 5 mm; segment 7 - 12 mm; SUV 4.2 and 15 mm": "5 mm; 12 mm; 15 mm",
    "slipped at L4-5 by 3 mm; C5/6, 2 mm": "3 mm; 2 mm",
    "grew 5 mm x 2": "5 mm",
}
TIMES = {
    "now 11 mm, previously 8 mm": "11 mm; 8 mm prior",
    "11 mm previously 8 mm": "11 mm; 8 mm prior",
    "11 mm (was 8 mm)": "11 mm; 8 mm prior",
    "11 mm (prior: 8 mm)": "11 mm; 8 mm prior",
    "11 mm (8 mm previously)": "11 mm; 8 mm prior",
    "11 mm (8 mm on 3/4/09)": "11 mm; 8 mm prior",
    "11 mm, up from 8 mm": "11 mm; 8 mm prior",
    "11 mm versus 8 mm": "11 mm; 8 mm prior",
    "11 mm, compared with 8 mm on the prior study": "11 mm; 8 mm prior",
    "11 mm, larger than in 2019, when it measured 8 mm": "11 mm; 8 mm prior",
    "It measures 11 mm. On the prior CT, it measured approximately 8 mm.": "11 mm; 8 mm prior",
    "It measures 11 mm. Six months ago it was 8 mm.": "11 mm; 8 mm prior",
    "decreased to 5 mm from 8 mm": "5 mm; 8 mm prior",
    "from 4 mm to 7 mm": "4 mm prior; 7 mm",
    "grew from 4 to 7 mm": "4 mm prior; 7 mm",
    "from 3 x 2 cm on 3/4/09 to 4 x 3 cm": "30 20 mm prior; 40 30 mm",
    "4 mm -> 7 mm": "4 mm prior; 7 mm",
    "The previously seen 8 mm nodule now measures 11 mm": "8 mm prior; 11 mm",
    "The 8 mm nodule has grown and measures 11 mm": "8 mm prior; 11 mm",
    "It measured 8 mm in 2015 and measures 11 mm": "8 mm prior; 11 mm",
    "shrunk to 2 cm from an initial 5 cm": "20 mm; 50 mm prior",
    "8 mm in 2015, 9 mm in 2016 and 12 mm in 2017": "8 mm prior; 9 mm prior; 12 mm",
    "11 mm (8 mm in 2019, 7 mm in 2017)": "11 mm; 8 mm prior; 7 mm prior",
    "The 8 mm nodule has resolved": "8 mm prior",
    "9 and 7 mm, previously 6 and 5 mm": "9 mm; 7 mm; 6 mm prior; 5 mm prior",
    "11 mm, previously 8 mm, and 5 mm": "11 mm; 8 mm prior; 5 mm",
    "The previously seen nodule measures 9 mm": "9 mm",
    "Previously noted 9 mm nodule is unchanged": "9 mm",
    "Compared to the prior study, the nodule measures 9 mm": "9 mm",
    "A 9 mm nodule, not seen on the prior study": "9 mm",
    "9 mm, unchanged from prior": "9 mm",
    "Enlarged nodes ranging from 4 to 7 mm": "4 7 mm",
    "A 3 cm mass with enlarged nodes measuring 12 mm": "30 mm; 12 mm",
    "A 5 mm nodule is stable and the left nodule now measures 9 mm": "5 mm; 9 mm",
    "A 3 cm mass arising from a 10 cm kidney": "30 mm; 100 mm",
    "5 mm on the right versus 3 mm on the left": "5 mm; 3 mm",
}


@pytest.mark.parametrize(("text", "expected"), (FORMS | TIMES).items())
def test_reads_values_units_and_time(text, expected):
    assert summary(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "63-year-old, 6 months; T12; L4-L5, C5/6, L5-S1; T2-weighted, T1W; Fig. 2b; XXXX mm; 7th rib",
        "3/4/09, 2015; 18F-FDG, 3D; 60%, 35°, SUV 4.2; grade 2, segment 7, BI-RADS 4; 2 o'clock, 9:00; (12,5)",
        "40 mm Hg, 120/80 mmHg, 120/80 mm Hg, 5 cm H2O, 20 cm of water, 30 cm/s, 2 mm per year, 60 mL/min",
        "100 mL of Omnipaque 350; injection of 5 cc; slice thickness 1.25 mm; 3 mm axial images; window width 400 HU",
        "2 in the left lung and 1 in 5 patients; 1.2 x 10-3 mm2/s; 9,000/mm3; 5 mmol; 2 CC views",
    ],
)
def test_leaves_other_numbers_alone(text):
    assert summary(text) == ""


@pytest.mark.parametrize(
    "reference",
    [
        "(series 3, image 45)",
        "(Series #3 Image #45)",
        "(3:45)",
        "(3/45)",
        "(se 3, im 45)",
        "(Se3/Im45)",
        "(S3 I45)",
        "on image 45 of series 3",
        "(series 3, image 45/120)",
        "[series 3; slice 45]",
        "(series\n3, image\n45)",
        ". It is best seen on series 3, image 45",
        ". (Series 3, image 45)",
    ],
)
def test_reads_references(reference):
    (mention,) = find_measurements(f"A 9 mm nodule {reference}. The heart is normal (series 2, image 7).")
    assert (mention.series, mention.image) == (3, 45)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "9 mm nodule in the right lung (series 3, image 45) and a 5 mm cyst in the left kidney (image 90).",
            [("lung", "right", 3, 45), ("kidney", "left", 3, 90)],
        ),
        (
            "RUL nodule (3:41) measures 9 mm, left hilar node (3:60) measures 15 mm",
            [("lung", "right", 3, 41), ("lymph node", "left", 3, 60)],
        ),
        (
            "Left adrenal mass, 11 mm (3:45), previously 8 mm (2:40)",
            [("adrenal", "left", 3, 45), ("adrenal", "left", 2, 40)],
        ),
        (
            "The liver lesion grew from 8 mm to 11 mm (image 7)",
            [("liver", "", None, None), ("liver", "", None, 7)],
        ),
        (
            "11 mm, previously 8 mm on image 40 of the prior study",
            [("", "", None, None), ("", "", None, 40)],
        ),
        (
            "Right lower lobe nodule 9 mm, image 45\r\nLiver cyst 5 mm\r\n",
            [("lung", "right", None, 45), ("liver", "", None, None)],
        ),
        ("There is a nodule in the lingula (4:12). It measures 6 mm.", [("lung", "left", 4, 12)]),
        ("Left breast mass, 9 mm (9:00)", [("breast", "left", None, None)]),
    ],
)
def test_attaches_site_side_and_image(text, expected):
    assert [(m.site, m.side, m.series, m.image) for m in find_measurements(text)] == expected


def test_tells_sizes_from_other_lengths():
    text = "Tip 4 cm above the carina. No nodule over 4 mm. It grew by 3 mm. About 2 cm. Up to 6 mm. <1 cm. 2-3 mm."
    assert [(m.kind, m.qualifier, m.negated) for m in find_measurements(text)] == [
        ("distance", "", False),
        ("size", ">", True),
        ("difference", "", False),
        ("size", "~", False),
        ("size", "up to", False),
        ("size", "<", False),
        ("range", "", False),
    ]


@given(
    st.lists(st.integers(1, 999), min_size=1, max_size=3),
    st.sampled_from(["x", " x ", " × ", "*", " by "]),
    st.sampled_from(["", " ", "\u2009", "-"]),
    st.sampled_from(".,"),
)
def test_any_spelling_gives_the_same_size_and_its_span(tenths, by, space, mark):
    written = by.join(f"{n // 10}{mark}{n % 10}" for n in tenths) + f"{space}cm"
    text = f"İn T12, a {written} mass."
    (mention,) = find_measurements(text)
    assert mention.values == tuple(tenths)
    assert text[slice(*mention.span)] == written


def test_a_long_report_is_read_to_its_end_and_an_endless_one_refused():
    assert len(find_measurements("A 9 mm nodule (3:45), previously 8 mm. " * 5000)) == 10000
    with pytest.raises(InputError, match="longer than"):
        find_measurements(" " * (MAX_TEXT_CHARACTERS + 1))


def test_real_sentences(reference_data):
    score = score_captions(reference_data)
    assert score.right / score.found >= 0.98
    assert score.right / score.labelled >= 0.98
    assert score.right_in_time / score.right >= 0.96


def test_reading_text_imports_no_torch():
    code = "import sys; from medvlm_num import find_measurements; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
