"""Train the question reader, and fit its cut-off: `python -m medvlm_num.questions.training OUT.pt QUESTIONS.jsonl`."""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from tqdm import trange

from medvlm_num.questions.intent import Intent
from medvlm_num.questions.reader import QuestionReader
from medvlm_num.questions.wordings import Wordings

STEPS, BATCH = 4800, 96
_RATE, _WARM_SHARE, _COOL_SHARE = 3e-3, 0.03, 0.7
WRONG_SHARE = 0.005  # Of held-out questions, how many may be answered as another question.
_LEAST_CUTOFF, _CUTOFF_STEP = 0.5, 0.01


@dataclass(frozen=True)
class LabelledQuestion:
    """A question, what it asks and the image that it names. One to decline has no structures and no quantities."""

    question: str
    structures: Sequence[str]
    quantities: Sequence[str]
    image: int | None = None

    def agrees(self, intent: Intent | None) -> bool:
        """Whether a reading is the right one, in any order."""
        intent = intent or Intent((), ())
        return ({*intent.structures}, {*intent.quantities}) == ({*self.structures}, {*self.quantities})


def read_cases(path: Path) -> list[LabelledQuestion]:
    """Read a file with one JSON object on each line, whose keys are the fields of `LabelledQuestion`."""
    rows = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    return [LabelledQuestion(row["question"], row["structures"], row["quantities"], row.get("image")) for row in rows]


def train(reader: QuestionReader, steps: int = STEPS, *, batch: int = BATCH, seed: int = 0) -> None:
    """Train on wordings that never repeat, and leave the reader in evaluation mode."""
    wordings = Wordings(reader.words, steps * batch, seed)
    optimizer = torch.optim.AdamW(reader.parameters(), _RATE, betas=(0.9, 0.98), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / steps / _WARM_SHARE, 1, (1 - step / steps) / _COOL_SHARE)
    )
    reader.train()
    for step in (progress := trange(steps, mininterval=10, disable=None)):
        loss = reader.loss([wordings[step * batch + place] for place in range(batch)])
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(reader.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        progress.set_postfix(loss=loss.item(), refresh=False)
    reader.eval()


def fit_cutoff(reader: QuestionReader, cases: Sequence[LabelledQuestion]) -> None:
    """Set the lowest cut-off at which at most `WRONG_SHARE` of held-out questions are answered as another."""
    guesses = [(case, *reader.guess(case.question)) for case in cases]
    wrong = sorted((sure for case, intent, sure in guesses if intent and not case.agrees(intent)), reverse=True)
    too_many = wrong[int(WRONG_SHARE * len(cases)) :]
    reader.cutoff.fill_(max(_LEAST_CUTOFF, too_many[0] + _CUTOFF_STEP if too_many else 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="where the state dict is saved")
    parser.add_argument("questions", type=Path, help="held-out questions, on which the cut-off is fitted")
    parser.add_argument("--steps", type=int, default=STEPS)
    args = parser.parse_args()
    cases = read_cases(args.questions)
    torch.manual_seed(0)
    reader = QuestionReader()
    reader.words.start_pretrained()
    train(reader, args.steps)
    fit_cutoff(reader.half().float(), cases)  # As it will be shipped.
    torch.save(reader.half().state_dict(), args.out)


if __name__ == "__main__":
    main()
