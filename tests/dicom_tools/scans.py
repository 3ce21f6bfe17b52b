"""Small CT series for the reader's tests."""

import numpy as np
import pydicom

from dicom_tools import Volume
from dicom_tools.ct_writer import write_ct_series


def make_volume(count=6, *, step=2.0, z=0.0, seed=0, shape=(12, 10)):
    affine = np.diag([-0.7, -0.9, step, 1])
    affine[:3, 3] = 5, 7, z
    return Volume(np.random.default_rng(seed).integers(-1000, 1000, (*shape, count), np.int16), affine)


def edit(paths, **tags):
    """Set tags in files. `...` deletes one, and a function is given the file's index."""
    for index, path in enumerate(paths):
        image = pydicom.dcmread(path)
        for keyword, value in tags.items():
            if value is ...:
                del image[keyword]
            else:
                setattr(image, keyword, value(index) if callable(value) else value)
        image.save_as(path)
    return paths


def add_series(folder, volume, prefix, *, like=None, **tags):
    """Write a volume under its own file names, optionally into the series of the file `like`."""
    uid = pydicom.dcmread(like).SeriesInstanceUID if like else ""
    paths = write_ct_series(volume, folder / "new", series_uid=uid)
    edit(paths, **{"SOPInstanceUID": lambda n: pydicom.uid.generate_uid(entropy_srcs=[prefix, str(n)]), **tags})
    return [path.rename(folder / f"{prefix}{index}.dcm") for index, path in enumerate(paths)]
