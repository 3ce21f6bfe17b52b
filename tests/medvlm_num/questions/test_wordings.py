import re
from pathlib import Path

from medvlm_num import questions
from medvlm_num.questions import QUANTITIES, Wordings, WordVectors
from medvlm_num.questions.intent import LABELS, NAMED, PLACEHOLDER

WORDS = WordVectors()


def test_an_example_depends_on_its_seed_and_index_alone():
    first = list(Wordings(WORDS, 20, seed=1))
    assert [Wordings(WORDS, 99, seed=1)[index] for index in (19, 3)] == [first[19], first[3]]
    assert first != list(Wordings(WORDS, 20, seed=2))


def test_wordings_are_varied_and_their_labels_are_whole():
    examples = list(Wordings(WORDS, 4000))
    answered = [example for example in examples if example.labels]
    assert len({example.words for example in examples}) > 3900
    assert 0.45 < len(answered) / len(examples) < 0.65
    assert set().union(*(example.labels for example in answered)) == {*LABELS}
    for example in answered:
        assert example.labels & {*QUANTITIES} and example.labels - {*QUANTITIES}
        assert NAMED not in example.labels or PLACEHOLDER in example.words


def test_the_grammar_defines_each_rule_that_it_uses_once_and_closes_its_brackets():
    paths = Path(questions.__file__).with_name("grammar").glob("*.txt")
    lines = [line for path in paths for line in path.read_text("utf-8").splitlines() if not line.startswith("#")]
    defined = re.findall(r"^\[(.+)\]", "\n".join(lines), re.MULTILINE)
    assert len(defined) == len({*defined})
    assert {*re.findall(r"<~?(\w[^>]*)>", "\n".join(lines))} <= {*defined, "word"}
    assert [line for line in lines if line.count("(") != line.count(")")] == []
