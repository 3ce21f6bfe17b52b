import torch

from medvlm_num.questions import WordVectors


def test_a_bag_has_length_one_and_ignores_order_case_and_its_neighbours():
    words = WordVectors()
    bags = words.bag(["Liver mass", "", "mass  LIVER", "lung \ud800 nodule"])
    assert bags.shape == (4, words.width)
    torch.testing.assert_close(bags.norm(dim=1), torch.tensor([1.0, 0, 1, 1]))
    torch.testing.assert_close(bags[0], bags[2])
    torch.testing.assert_close(bags[3], words.bag(["lung \ud800 nodule"])[0])
    assert bags[0] @ bags[3] < 0.9


def test_the_vocabulary_travels_in_the_state_dict():
    words = WordVectors()
    assert len(words.ids("liver")) == 5
    state = WordVectors().state_dict()
    state["spelling"][-6:] = torch.tensor(list(b"\nliver"))
    words.load_state_dict(state)
    assert len(words.ids("liver")) == 1
