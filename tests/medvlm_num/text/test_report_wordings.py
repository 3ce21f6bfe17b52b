"""Reports as they are typed, dictated and exported. Every sentence here is made up."""

import gc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from medvlm_num.text import find_measurements


def read(text):
    """Each measurement as "values [prior] [side] [site] [series:image]"."""
    found = []
    for m in find_measurements(text):
        image = f"{m.series or ''}:{m.image or ''}" if m.series or m.image else ""
        parts = ["x".join(f"{v:g}" for v in m.values), "prior" * m.prior, m.side, m.site, image]
        found.append(" ".join(filter(None, parts)))
    return "; ".join(found)


@pytest.mark.parametrize(
    "reference",
    [
        *("(IMA 5-62)", "(image 5-62)", "(5-62)", "(5/62)", "(5; 62)", "(5, 62)", "[5:62]", "(5a:62)", "(im 5/62)"),
        *("on 5:62", ", 5:62, is stable", "5:62", "on 5/62", "on 5-62", "(Se/Im 5/62)", "(series/image: 5/62)"),
        *(
            "(Se: 5, Im: 62)",
            "(SE 5 IMA 62)",
            "(S5/I62)",
            "(s5i62)",
            "(series 5 #62)",
            "(series 5, 62)",
            "(Im 62/Se 5)",
        ),
        *("(image 62, series 5)", "(series 5, images 60-64)", "(5:61-63)", "(series 5, axial image 62)"),
        *("(image 62/240, series 5)", "(image 62 of 240, series 5)", "(image/series 62/5)", "(ser. 5, img. 62)"),
        *(
            "(coronal 601:30, axial 5:62)",
            "(5:62; prior 4:50)",
            "(prior 4:50, now 5:62)",
            "(series no. 5, image no. 62)",
        ),
        *("\nImage: 5/62", "\nSeries: 5\nImage: 62", "\n  Series 5, image 62", ". See series 5, image 62"),
        *("\nKey image: series 5 image 62", ". The nodule is best seen on 5:62"),
    ],
)
def test_references(reference):
    assert read(f"A 7 mm nodule {reference}.\nNo effusion (2:9).") == "7 5:62"


IMAGES = {
    "7 mm nodule (images 40-44)": "7 :42",
    "7 mm nodule (image 40-44)": "7 :42",
    "7 mm nodule (images 10-90)": "7",
    "7 mm nodule (image 62/240)": "7 :62",
    "7 mm nodule (IMA 302-41)": "7 302:41",
    "7 mm nodule (coronal image 30)": "7",
    "7 mm nodule (series 601, coronal image 30)": "7",
    "7 mm nodule, discussed at 10:45": "7",
    "7 mm nodule, called in 10:45 am": "7",
    "7 mm nodule, stable since the last CT (3/21)": "7",
    "7 mm nodule (3/2021)": "7",
    "7 mm nodule (3/4/21)": "7",
    "7 mm nodule next to ribs (4-5)": "7",
    "7 mm nodule, as on image 30 of the prior study": "7",
    "7 mm nodule, recheck in 6-12 months (3-6 months if it hurts)": "7",
    "Nodules of 4, 6 and 9 mm (images 11, 25 and 38).": "4 :11; 6 :25; 9 :38",
    "4 mm and 6 mm nodules (2:11 and 2:25, respectively).": "4 2:11; 6 2:25",
    "4 mm and 6 mm nodules (2:11, 25).": "4 2:11; 6 2:25",
    "4 and 6 mm nodules (2-11, 2-25).": "4 2:11; 6 2:25",
    "4 and 6 mm nodules on images 11 and 25 of series 2.": "4 2:11; 6 2:25",
    "Two nodules (2:11, 2:25) measure 4 and 6 mm.": "4 2:11; 6 2:25",
    "Nodules of 4 and 6 mm (image 11).": "4 :11; 6 :11",
    "Nodules of 4 and 6 mm (images 11, 25 and 38).": "4; 6",
    "Nodules: 4 mm (7-111), 6 mm (7-125) and 5 mm (7-140).": "4 7:111; 6 7:125; 5 7:140",
    "Nodules: 4 mm on 7:111, 6 mm on 7:125.": "4 7:111; 6 7:125",
    "4 mm RUL nodule and 6 mm LLL nodule (images 11 and 25).": "4 right lung :11; 6 left lung :25",
    "Nodules of 4 and 6 mm in the right upper and left lower lobes.": "4 right lung; 6 left lung",
    "Liver and adrenal lesions measure 14 and 16 mm, respectively.": "14 liver; 16 adrenal",
    "9 and 7 mm, previously 6 and 5 mm (2:11, 2:25)": "9 2:11; 7 2:25; 6 prior 2:11; 5 prior 2:25",
    "Series 2, image 11: 4 mm nodule\nSeries 2, image 25: 6 mm nodule": "4 2:11; 6 2:25",
    "Image 11 shows a 4 mm nodule. Image 25 shows a 6 mm nodule.": "4 :11; 6 :25",
    "(1) 4 mm nodule, image 11\n(2) 6 mm nodule, image 25": "4 :11; 6 :25",
    "nodule 4 mm 2:11\nnodule 6 mm 2:25": "4 2:11; 6 2:25",
    "A mass (2:11) measuring 30 mm with a spur on image 25.": "30 2:11",
    "A 9 mm nodule, and a tiny calcified granuloma (2:11).": "9",
    "A granuloma (2:11) and a 9 mm nodule.": "9",
    "A 9 mm focus, consistent with a granuloma (2:11).": "9 2:11",
    "4 mm, image 11, 6 mm, image 25, 7 mm, image 38": "4 :11; 6 :25; 7 :38",
    "RUL, image 11, 4 mm, LLL, image 25, 6 mm": "4 right lung :11; 6 left lung :25",
    "Series 2, image 11\n4 mm nodule\n\nSeries 2, image 25\n6 mm nodule": "4 2:11; 6 2:25",
    "Lungs:\nImage 11\n4 mm nodule\nImage 25\n6 mm nodule": "4 lung :11; 6 lung :25",
    "4 mm nodule\nImage 11\n6 mm nodule\nImage 25": "4 :11; 6 :25",
    "Image numbers refer to series 2.\n\n4 mm nodule, image 11.": "4 2:11",
    "Nodules (series 2):\n- 4 mm, image 11\n- 6 mm (#25)\n\nA 9 mm cyst, image 70.": "4 2:11; 6 2:25; 9 :70",
    "7 mm nodule (slice location 145)": "7",
    "7 mm nodule (2/IMA 11)": "7 2:11",
    "30 mm mass, ECOG (0-1), later (1-2)": "30",
    "Node of 17 mm in long axis and 12 mm in short axis (2:11)": "17 lymph node 2:11; 12 lymph node 2:11",
    "Nodule of 13 mm with a 5 mm solid component (2:11)": "13 2:11; 5 2:11",
    "On image 11, a 9 mm nodule.": "9 :11",
}
MARKUP = {
    "Nodules:\n*4 mm (2:11)\n* 6 mm (2:25)\n-5 mm (2:30)\n•7 mm": "4 2:11; 6 2:25; 5 2:30; 7",
    "- nodule on image 3\n- 6 mm cyst": "6",
    "* nodule on image 3\n* 6 mm cyst": "6",
    "Mass, **41 mm** (2:11); cyst, *9 mm*; node __12 x 8 mm__": "41 2:11; 9; 12x8 lymph node",
    "**3** x **2** cm and 3 * 2 cm": "30x20; 30x20",
    "<p><b>Liver:</b> cyst, <b>9&nbsp;mm</b><br>Spleen: 4 &times; 5 mm cyst</p>": "9 liver; 4x5 spleen",
    "Liver:\\n9 mm cyst\\.br\\Spleen:\\n4 mm cyst": "9 liver; 4 spleen",
    "Liver: Fatty.~Spleen: 4 mm cyst, ~5 mm before": "4 spleen; 5 prior spleen",
    "History:Cough.Findings:Liver:Fatty.A 9 mm cyst.Spleen:Normal.": "9 liver",
    "Un kyste de 2 cm 5.": "25",
    "3. Cyst of 2 cm 4. No effusion.": "20",
}
NOT_CURRENT = {
    "Technique: Chest CT, 3 mm and 1 mm.\nThin data at 0.6 mm.\nFindings: 5 mm nodule.": "5",
    "TECHNIQUE: axial 3 mm CT FINDINGS: 5 mm nodule.": "5",
    "Technique: chest CT at 3 mm.\nA 5 mm nodule is new.": "5",
    "Images were reconstructed at 3 mm every 2 mm. DFOV 34 cm. A 5 mm nodule.": "5",
    "COMPARISON: CT of 5/6/2022 showed a 7 mm nodule.\nFINDINGS: 9 mm nodule.": "7 prior; 9",
    "Comparison: None. A 9 mm nodule.": "9",
    "Comparison: the nodule now measures 9 mm, previously 7 mm.": "9; 7 prior",
    "CLINICAL HISTORY: Smoker. 7 mm nodule.\n\nLungs: 9 mm nodule.": "7 prior; 9 lung",
    "Indication\n7 mm nodule\n\nFindings\n9 mm nodule": "7 prior; 9",
    "The CT of 5/6/2022 showed a 7 mm nodule.": "7 prior",
    "The prior study demonstrated a nodule of 7 mm.": "7 prior",
    "A 6 mm nodule; biopsy if it exceeds 10 mm or grows by 2 mm.": "6",
    "Should it reach 5.5 cm, refer. Repair is due once the sac exceeds 55 mm.": "",
    "Chest CT with 1 mm and 3 mm reconstructions, 64 x 0.6 mm detectors.": "",
    "Procedure: biopsy of a 20 mm liver mass with 3 mm cuts.": "20 liver",
    "In 2020 it was 7 mm. Prior CT (5/6/2022): 8 mm. Today's CT of 5/6/2023 showed 9 mm.": "7 prior; 8 prior; 9",
    "In case of growth past 8 mm, biopsy. Repair is considered at 55 mm.": "",
    "It is unclear if a 6 mm nodule is new.": "6",
    "If the 6 mm nodule grows, biopsy it.": "6",
    "If not already known, the nodule of 6 mm needs a look.": "6",
    "A 7 mm node, below the 10 mm threshold.": "7 lymph node",
    "No follow-up is recommended for nodules smaller than 6 mm.": "",
    "Nodules < 6 mm do not need follow-up. For nodules of 6-8 mm, CT in a year.": "",
    "Follow-up is recommended for the 7 mm nodule.": "7",
    "Several nodules < 4 mm, which need no follow-up.": "4",
    "Recommendations:\n<6 mm: none\n6-8 mm: CT\nRecheck the 7 mm nodule.": "7",
}
HEADINGS = {
    "Liver: Normal size. A 9 mm cyst.\nA 4 mm cyst.\nSpleen: 5 mm cyst.": "9 liver; 4 liver; 5 spleen",
    "LIVER\n\nA 9 mm cyst.\n\nA 4 mm cyst.\n\nPELVIS\n\nA 30 mm mass.": "9 liver; 4 liver; 30",
    "## Liver\nA 9 mm cyst.\n## Other\nA 30 mm mass.": "9 liver; 30",
    "**Liver:** Fatty. A 9 mm cyst.": "9 liver",
    "FINDINGS: LIVER: Fatty. A 9 mm cyst. ADRENALS: Fine. IMPRESSION: A 9 mm cyst.": "9 liver; 9",
    "Liver: Normal.\n\nThere is a 5 mm nodule.": "5",
    "Liver: Normal.\nOther: A 5 mm nodule.": "5",
    "Liver and spleen: A 9 mm cyst.": "9",
    "Lungs and pleura: A 9 mm nodule.": "9 lung",
    "Kidneys, ureters and bladder: A 9 mm cyst on the left.": "9 left kidney",
    "Mediastinum: A 20 mm thyroid nodule.": "20 thyroid",
    "Liver: A 9 mm cyst next to the left portal vein.": "9 liver",
    "Right kidney: A 9 mm cyst. A 12 mm adrenal nodule.": "9 right kidney; 12 adrenal",
    "Kidneys:\nRight: 9 mm cyst.\nLeft: Normal size. 4 mm cyst.\nA 3 mm stone.": "9 right kidney; 4 left "
    "kidney; 3 kidney",
    "Lungs:\nNew nodules:\n- 4 mm (2:11)\n- 6 mm (2:25)": "4 lung 2:11; 6 lung 2:25",
    "Lymph nodes:\nMediastinal: 12 mm\nLeft hilar: 14 mm": "12 lymph node; 14 left lymph node",
    "Left groin node: 12 mm\nA 5 mm nodule.": "12 left lymph node; 5",
    "Lungs: A 5 mm nodule in segment 6.": "5 lung",
    "A 15 mm lesion in segment VII.": "15 liver",
    "Station 4R, 14 mm.": "14 right lymph node",
    "The liver is normal and there is a 12 mm adrenal nodule.": "12 adrenal",
    "Bilateral renal cysts, for example a 12 mm left renal cyst.": "12 left kidney",
    "Bilateral axillary nodes, 11 mm on the left and 13 mm on the right.": "11 left lymph node; 13 right lymph node",
}
ENTRIES = {
    "Lesion:\n  Size: 8 x 6 mm\n  Edge: smooth\n  Location: left upper lobe\n  Image location: series 2 image 11": (
        "8x6 left lung 2:11"
    ),
    "Image: 11\nSize: 4 mm\nImage: 25\nSize: 6 mm": "4 :11; 6 :25",
    "Size: 4 mm\nImage: 11\nSize: 6 mm\nImage: 25": "4 :11; 6 :25",
    "Image: 11; Size: 4 mm; Image: 25; Size: 6 mm": "4 :11; 6 :25",
    "Nodule 1:\nSize: 4 mm\nNodule 2:\nImage: 25\nSize: 6 mm": "4; 6 :25",
    "1. Left adrenal nodule\n   Size: 14 mm\n   Prior size: 9 mm\n   Series: 2\n   Image: 11\n   Prior image: 30": (
        "14 left adrenal 2:11; 9 prior left adrenal"
    ),
    "Size - 6 mm\nLocation - RUL\nImage = 11": "6 right lung :11",
    "- Site: liver\n- Size (cm): 1.4 x 1.1\n- Se/Im: 2/11": "14x11 liver 2:11",
    "| Lesion | Series | Image | Current (mm) | Prior (mm) |\n|---|---|---|---|---|\n| Liver | 2 | 11 | 14 | 9 |\n"
    "| Left adrenal | 2 | 25 | 12 x 8 | 10 |": "14 liver 2:11; 9 prior liver; 12x8 left adrenal 2:25; 10 prior "
    "left adrenal",
    "Site\tSe/Im\t2023-01-05\t2023-06-07\nLiver\t2/11\t9 mm\t14 mm": "9 prior liver; 14 liver 2:11",
}
CASES = IMAGES | MARKUP | NOT_CURRENT | HEADINGS | ENTRIES


@pytest.mark.parametrize(("text", "expected"), CASES.items())
def test_wordings(text, expected):
    assert read(text) == expected
    assert read(text.replace("\n", " \r\n") + "\r\n") == expected


ORGANS = {
    "The spleen measures 14 cm in craniocaudal length.": "spleen span",
    "Ascending aorta 4.2 cm.": "ascending aorta diameter",
    "The liver is enlarged and diffusely fatty, measuring 21 cm.": "liver size",
    "Splenomegaly (15.5 cm).": "spleen size",
    "Splenic length is 13 cm, previously 12 cm.": "spleen length; spleen length",
    "Spleen: Enlarged, 15 x 11 x 6 cm.": "spleen size",
    "Spleen:\n  Volume: 410 mL": "spleen volume",
    "Mean liver attenuation is 32 HU.": "liver mean density",
    "The spleen is 14 cm long and 6 cm wide.": "spleen length; spleen width",
    "The right kidney measures 10.4 cm and the left 11 cm.": "right kidney length; left kidney length",
    "The kidneys measure 10 cm on the right and 11 cm on the left.": "right kidney length; left kidney length",
    "The right and left kidneys measure 10 and 11 cm, respectively.": "right kidney length; left kidney length",
    "R kidney 10 cm, L kidney 11 cm": "right kidney length; left kidney length",
    "right kidney 10 cm left kidney 11 cm": "right kidney length; left kidney length",
    "Kidneys:\nRight: 10 cm\nLeft: 11 cm": "right kidney length; left kidney length",
    "Both kidneys measure 11 cm.": "kidney length",
    "The liver and spleen measure 18 and 14 cm.": "liver size; spleen size",
    "A 5.1 cm infrarenal abdominal aortic aneurysm.": "abdominal aorta diameter",
    "AAA measuring 5.1 x 4.8 cm, extending over 7 cm in length.": "abdominal aorta diameter; -",
    "Ectasia of the ascending thoracic aorta, up to 41 mm.": "ascending aorta diameter",
    "The ascending aorta measures 38 mm and the descending 27 mm.": "ascending aorta diameter; descending aorta "
    "diameter",
    "Aorta:\n  Root: 35 mm\n  Ascending: 38 mm\n  Arch: 30 mm": "-; ascending aorta diameter; -",
    "The ascending aorta at the level of the right pulmonary artery measures 4 cm.": "ascending aorta diameter",
    "The ascending and descending aorta measure 38 and 27 mm.": "ascending aorta diameter; descending aorta diameter",
    "The left kidney is atrophic, 5 cm.": "left kidney length",
    "The aorta measures 2.1 cm.": "aorta diameter",
    "The main pulmonary artery is dilated at 34 mm.": "main pulmonary artery diameter",
    "The gallbladder is distended, 11 cm in length.": "gallbladder length",
    "The spleen measures 14 cm and contains a 2 cm cyst.": "spleen size; -",
    "No mass is seen and the spleen measures 12 cm.": "spleen size",
}
NOT_ORGANS = [
    *("Cysts in the liver and spleen measure up to 8 cm.", "Liver: 65 x 40 mm (2:11)", "Liver: 2 cm in long axis."),
    *(
        "A 2 cm cyst in the spleen.",
        "A cyst in the spleen measures 6 cm.",
        "Splenic hamartoma, 6 cm.",
        "Mass, liver, 8 cm.",
    ),
    *("The liver contains a 7 cm mass.", "Liver: 7 cm hemangioma.", "Liver: 7 cm in segment 4.", "Left kidney: 12 mm."),
    *(
        "Liver: A mass is seen. Size: 7 cm.",
        "The liver is enlarged, with a mass measuring 9 cm.",
        "A 6 cm liver abscess.",
    ),
    *("The gallbladder wall measures 5 mm.", "The splenic vein is 12 mm.", "The right pulmonary artery is 25 mm."),
    *("The aortic root measures 4 cm.", "The aorta is 4 cm at the sinuses.", "A 2 cm splenic artery aneurysm."),
    *("A para-aortic node of 15 mm.", "The right lobe of the liver measures 18 cm.", "Right lung: 60 mm (2:11)."),
    *("Nodule:\nSize: 60 mm\nLocation: liver", "The tube ends in the trachea 4 cm above the carina."),
    *("A 9 cm left renal mass of 40 HU.", "The superior vena cava is 20 mm.", "Aortic wall thickness 4 mm."),
    *("Hypodense lesion, 2 cm, 40 HU in the liver.", "Liver cyst of 2 cm and 10 HU.", "Cyst 12 mm, 10 HU left kidney."),
]


@pytest.mark.parametrize(("text", "expected"), ORGANS.items())
def test_organs_own_sizes(text, expected):
    assert "; ".join(f"{m.structure} {m.quantity}".strip() or "-" for m in find_measurements(text)) == expected


@pytest.mark.parametrize("text", NOT_ORGANS)
def test_lesions_and_parts_are_not_the_organ(text):
    assert {(m.structure, m.quantity) for m in find_measurements(text)} == {("", "")}


def test_sentence_holds_its_heading_and_no_markup():
    text = (
        "FINDINGS:\r\nLiver: Fatty. A **9 mm** cyst in\r\nsegment 2 (2:11). No ascites.\r\n"
        "Lungs:\n- Nodule: 4 mm\nNodule 2:\n  Size: 6 mm\n  Image: 25\n"
    )
    assert [m.sentence for m in find_measurements(text)] == [
        "Liver: A 9 mm cyst in segment 2 (2:11).",
        "Lungs: Nodule: 4 mm",
        "Lungs: Nodule 2: Size: 6 mm; Image: 25",
    ]


PIECES = (
    (
        "5 mm|7|2:11|(|)|\n|\r\n|\t|\\||: |. |, | and |*|**|<b>|&lt;|Liver|Size|Size (mm)|Image|series |Technique|İ|¶|"
        "nodule |spleen |aorta |left |previously |-|if |2023-01-05| "
    )
    .replace("\\|", "BAR")
    .split("|")
)


@given(st.lists(st.sampled_from(PIECES), max_size=25).map(lambda pieces: "".join(pieces).replace("BAR", "|")))
def test_any_layout_gives_ordered_spans_on_numbers(text):
    done = 0
    for mention in find_measurements(text):
        assert done <= mention.span[0] < mention.span[1] <= len(text)
        assert text[mention.span[0]] in ".-0123456789"
        assert bool(mention.structure) == bool(mention.quantity)
        done = mention.span[1]


def test_a_sum_of_diameters_is_no_lesion():
    assert [m.kind for m in find_measurements("Node 20 mm. Sum of target lesions: 95 mm.")] == ["size", "sum"]


def test_the_garbage_collector_is_left_alone(monkeypatch):
    monkeypatch.delattr(gc, "disable")
    assert read("A 5 mm nodule.") == "5"
