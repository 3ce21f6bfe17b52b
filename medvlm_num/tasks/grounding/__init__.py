"""MedSeq-format grounding: files, scores, tasks made from scans, and answering. These exports import no torch."""

from medvlm_num.tasks.grounding.questions import TASKS, Question, read_questions
from medvlm_num.tasks.grounding.scoring import Recorded, iou, parse_box, read_answers, report

__all__ = ["TASKS", "Question", "Recorded", "iou", "parse_box", "read_answers", "read_questions", "report"]
