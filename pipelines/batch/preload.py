"""Imported once by the process that forks the workers, so that a new worker starts at once."""

import gc

from pipelines.collector import collector_paused

with collector_paused():
    import pipelines.batch.task
    import pipelines.outputs.study_files  # noqa: F401
    from medvlm_num import Measurer  # noqa: F401

    gc.freeze()  # Collections in the workers then skip these objects, and their memory stays shared.
