import pytest

from sweep.errors import SweepError
from sweep.knowledge.curate import retract
from sweep.knowledge.promotion import promote, proposals
from sweep.results.records import Results, Run
from tests.knowledge.made import NEW_RUNTIME, ask, own, teach
from tests.results.sample import DEVICE, cell, store, timed


@pytest.fixture
def agreed(space):
    for name in "abc":
        teach(space, cell(name, tags=("t",)))
    return space


def scopes(space):
    return [str(proposal.finding.scope) for proposal in proposals(space)]


def test_three_models_propose_and_only_a_curator_applies(agreed):
    assert scopes(agreed) == ["tag t", "cnn models"]
    newcomer = cell("d", tags=("t",), dims={"batch": 4})
    assert not ask(agreed, newcomer).skip
    promote(agreed, own(agreed)[0].id)
    assert ask(agreed, newcomer).skip and not ask(agreed, cell("e")).skip
    assert ask(agreed, newcomer.replace(device=NEW_RUNTIME)).retest
    assert scopes(agreed) == ["cnn models"]


def test_a_retracted_promotion_is_not_proposed_again(agreed):
    for proposal in promote(agreed, None):
        retract(agreed, proposal.finding.id, "Too bold.")
    assert scopes(agreed) == []


@pytest.mark.parametrize(
    "third",
    [cell("a", dims={"batch": 2}), cell("c", device=DEVICE.replace(name="Chip 2"))],
    ids=["the-same-graph", "another-device"],
)
def test_two_models_are_too_few(space, third):
    for number, place in enumerate((cell("a"), cell("b"), third)):
        teach(space, place, f"run-{number}")
    with pytest.raises(SweepError, match="needs 3 models"):
        promote(space, own(space)[0].id)


@pytest.mark.parametrize("fields", [{"ratio": 0.7}, {"ratio": 1.0, "forced": True}])
def test_a_finding_to_the_contrary_blocks_its_scope(agreed, fields):
    teach(agreed, cell("d"), **fields)
    assert scopes(agreed) == ["tag t"]


def test_a_trial_that_read_same_blocks_its_scope(agreed):
    place = cell("d")
    store(agreed.root, Results(run=Run(id="r"), cells=[place], trials=[timed(place, ratio=1.0)]))
    assert scopes(agreed) == ["tag t"]


@pytest.mark.parametrize("question", [{"objective": "memory"}, {"pace_ms": 33}])
def test_a_trial_of_another_question_blocks_nothing(agreed, question):
    place = cell("d", **question)
    store(agreed.root, Results(run=Run(id="r"), cells=[place], trials=[timed(place, ratio=1.0)]))
    assert scopes(agreed) == ["tag t", "cnn models"]
