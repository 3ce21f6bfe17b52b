import pytest

from medvlm_num.tasks.grounding.cases import read_cases
from medvlm_num.tasks.grounding.maker import TaskMaker
from tests.medvlm_num.tasks.grounding.torso import write_list


@pytest.fixture(scope="session")
def scan_list(tmp_path_factory):
    return write_list(tmp_path_factory.mktemp("torsos"))


@pytest.fixture(scope="session")
def maker(scan_list):
    return TaskMaker(read_cases(scan_list, "val"), size=224)
