import multiprocessing

import pytest
import torch
from torch import distributed

from medvlm_num.metrics import BoxIoUMetric, MeasurementMetric

NAN = torch.nan
PRED = torch.tensor([[11.0, 9, 13], [17, 16, 18], [NAN, NAN, NAN]])
TRUTH = torch.tensor([[10.0, 0], [20, 1], [30, 2]])


@pytest.mark.parametrize(
    ("statistic", "expected"), [("mae", 2), ("bias", -1), ("r2", 0.8), ("coverage", 0.5), ("success_rate", 2 / 3)]
)
def test_each_sample_counts_once(statistic, expected):
    metric = MeasurementMetric(statistic)
    metric(PRED[:2], TRUTH[:2])
    metric(list(PRED[1:]), list(TRUTH[1:]))
    assert metric.aggregate().item() == pytest.approx(expected)
    metric.reset()
    metric(PRED[:0], TRUTH[:0])
    assert metric.aggregate().isnan()
    metric(PRED, TRUTH[:, 0])
    assert metric.aggregate().item() == pytest.approx(expected)


def test_a_declined_box_scores_nothing_and_wrong_shapes_are_refused():
    metric = BoxIoUMetric()
    metric(torch.tensor([[0, 0, 0, 2, 2, 1], [NAN] * 6]), torch.tensor([[0.0, 0, 0, 2, 2, 2]] * 2))
    assert metric.aggregate() == 0.25
    with pytest.raises(ValueError, match=r"y_pred \[batch, 6\]"):
        metric(PRED, TRUTH)


def _rank(rank, store, answers):
    distributed.init_process_group("gloo", f"file://{store}", world_size=3, rank=rank)
    metric = MeasurementMetric()
    if rows := ([0, 2], [1, 0], [])[rank]:  # A padding sampler repeats sample 0, and one process gets nothing.
        metric(PRED[rows], TRUTH[rows])
    mae = metric.aggregate().item()
    metric(PRED, TRUTH[:, :1])
    with pytest.raises(ValueError, match="sample's index"):
        metric.aggregate()
    answers.put(mae)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_processes_agree(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    context = multiprocessing.get_context("fork")
    answers = context.Queue()
    for rank in range(3):
        context.Process(target=_rank, args=(rank, tmp_path / "store", answers), daemon=True).start()
    assert [answers.get(timeout=120) for _ in range(3)] == [2, 2, 2]
