"""Whatever happens to a result folder, and in whatever order, its store only grows."""

import multiprocessing
import os
import random
import sqlite3
from contextlib import closing, suppress
from itertools import count

import pytest

from dicom_tools import InputError, read_volume
from medvlm_num.study import Observation
from pipelines.outputs.publish import refresh
from pipelines.results import ResultFolder, read_results
from pipelines.results.calipers import caliper_finding
from pipelines.results.database import Database
from tests.pipelines.clinic import BALL

# Ann and Bea have one patient ID. Each person's lesions have sizes that nobody else's have.
STUDIES = {"a1": ("Ann", 12), "a2": ("Ann", 14), "a3": ("Ann", 16), "b1": ("Bea", 22), "b2": ("Bea", 24)}
SIZES = {"Ann": range(10, 18), "Bea": range(20, 26)}
STEPS = 20


def kept(clinic):
    with closing(sqlite3.connect(clinic.out / "store.sqlite")) as db:
        return {
            (t, *row)
            for t in ("studies", "lesions", "readings", "decisions")
            for row in db.execute(f"SELECT * FROM {t}")
        }


def killed(action, after):
    """Do something in a process that dies at one of its writes, to the store or to a file."""

    def run():
        steps = count()

        def dying(call):
            return lambda *args: os._exit(9) if next(steps) == after else call(*args)

        Database.insert, os.fsync = dying(Database.insert), dying(os.fsync)
        action()

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join()
    assert process.exitcode in (0, 9)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("seed", range(int(os.environ.get("MEDVLM_TEST_SEEDS", 2))))
def test_no_reading_or_decision_is_lost_and_none_changes_patient(clinic, seed):
    rng, roots = random.Random(seed), [clinic.root, clinic.folder / "second", clinic.folder / "archive"]
    places = {
        name: clinic.scan(name, mm, f"2024-0{name[1]}-01", patient_name=f"{who}^X")
        for name, (who, mm) in STUDIES.items()
    }
    judged = {}  # What a reader last said of an entry, and so what it must show.

    def batch():
        points = [f"{name},{rng.choice([BALL, '7,-4,10', '-20,-20,10'])},T" for name in STUDIES if rng.random() < 0.3]
        root, model = rng.choice(roots[:2]), rng.choice("ab") * 64

        def run():
            with suppress(InputError):  # Every study may have left that root.
                clinic.batch(*points, root=root, model=model)

        run() if rng.random() < 0.5 else killed(run, rng.randrange(30))

    def move():
        name = rng.choice(list(places))
        (root := rng.choice(roots)).mkdir(exist_ok=True)
        places[name] = places[name].rename(root / name)

    def decide():
        with ResultFolder(clinic.out) as folder:
            result, entry = rng.choice([(r, e) for r in folder.results() for e in r.entries if e.lesion])
            store, key, choice = folder.store, result.study.key, rng.choice(["accept", "reject", "draw", "comment"])
            if choice == "draw":
                half = STUDIES[result.study.accession][1] / 2
                drawn = caliper_finding(
                    read_volume(places[result.study.accession]), [(6 - half, -4, 10), (6 + half, -4, 10)]
                )
                observation = Observation("reader", drawn, maker="calipers", author="R")
                judged[key, entry.id] = store.add_reading(key, observation, entry_id=entry.id).reading.id
            elif choice == "comment":
                store.comment(key, entry.id, "seen", author="R")
            else:
                judged[key, entry.id] = getattr(store, choice)(key, entry.id, author="R").about * (choice == "accept")
            refresh(folder, key)

    clinic.batch(f"a1,{BALL},T", f"b1,{BALL},T")
    before = kept(clinic)
    for _ in range(STEPS):
        rng.choice([batch, batch, move, decide])()
        assert before <= (before := kept(clinic))
        people = {}
        for result in (result for result in read_results(clinic.out) if result.study.path):
            who = STUDIES[result.study.accession][0]
            assert people.setdefault(result.study.patient_key, who) == who
            for entry in result.entries:
                change, size = entry.finding.change, entry.finding.long_axis
                assert {size and round(size.value), change and change.prior_long_mm} <= {None, *SIZES[who]}
                if (reading := judged.get((result.study.key, entry.id))) is not None:
                    pointed_anew = entry.version > max(e.id for e in entry.history if e.author) and not reading
                    assert entry.reading.id == reading or entry.decision == "rejected" or pointed_anew
        assert len(people) == 2

    for name, place in places.items():
        place.rename(clinic.root / name)
    clinic.batch()
    with ResultFolder(clinic.out) as folder:
        assert [(r.study.accession, r.reason) for r in folder.results() if not folder.has_files(r)] == []
        assert len(clinic.rows("kind", where="")) == sum(len(result.entries) for result in folder.results())
