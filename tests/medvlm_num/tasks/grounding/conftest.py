import numpy as np
import pytest

from medvlm_num.tasks.grounding import TASKS
from medvlm_num.tasks.grounding.case_lists import read_cases
from medvlm_num.tasks.grounding.maker import TaskMaker
from tests.medvlm_num.tasks.grounding.torso import write_list


@pytest.fixture(scope="session")
def scan_list(tmp_path_factory):
    return write_list(tmp_path_factory.mktemp("torsos"))


@pytest.fixture(scope="session")
def maker(scan_list):
    return TaskMaker(read_cases(scan_list, "val"), size=224)


@pytest.fixture(scope="session")
def made(maker):
    return {task: [maker.make(task, np.random.default_rng(seed)) for seed in range(24)] for task in TASKS}


@pytest.fixture(scope="session")
def grounder():
    from medvlm_num.tasks.grounding.grounder import Grounder

    return Grounder(device="cpu")
