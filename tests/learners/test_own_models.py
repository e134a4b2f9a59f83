"""Tests running users' models: River models, scikit-learn estimators and custom classes."""

import json
import os
import pickle
import subprocess
import sys

import pytest
from sklearn.linear_model import SGDRegressor

from harness.processes import run_iblds
from iblds import (
    IBLDS,
    ContractError,
    InvalidInputError,
    Model,
    SettingsError,
    SnapshotError,
    check_model,
    create_learner,
    load_learner,
)
from iblds.learners.description import describe
from iblds.learners.preparation import check_can_be_saved, warm_up
from iblds.learners.registry import LEARNERS
from iblds.learners.saved import MODEL_FORMAT
from iblds.wire.messages import Answer, decode
from iblds_consumers.contract import JournalBuffer, QueryContext, Rejection
from iblds_consumers.learner.answers import QueryResponder
from tests import own_models
from tests.consumers.test_tasks import PLACE, feed, learning, log_of, new_task, series
from tests.learners.test_iblds import messy_stream
from tests.support import examples_of, one_line_error, trained

MODULE = "tests.own_models:"
EXAMPLES = examples_of("hyper2", 600)


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("IBLDS_STATE_KEY", "a secret")


@pytest.mark.parametrize("name", ["scaled_tree", "logistic", "sgd", "bayes", "tuned", "Majority"])
@pytest.mark.slow
def test_a_classifier_keeps_the_contract_with_no_key(name, monkeypatch):
    monkeypatch.delenv("IBLDS_STATE_KEY")
    check_model(getattr(own_models, name))


@pytest.mark.parametrize("name", ["linear", "sgd_regressor"])
def test_a_regressor_keeps_the_contract(name):
    check_model(MODULE + name, task="regression")
    with pytest.raises(ContractError, match="needs --task regression"):
        check_model(MODULE + name)


@pytest.mark.parametrize("name", LEARNERS)
def test_builtin_learners_keep_the_same_contract(name):
    assert isinstance(create_learner(name), Model)
    check_model(name, messy_stream(250, seed=1))


@pytest.mark.parametrize(
    ("name", "promise"),
    [
        ("singleton", "same model each time"),
        ("Moody", "have a seed"),
        ("Stubborn", "depend on what it has learned"),
        ("Impressionable", "a query changes no later prediction"),
        ("Forgetful", "saving and loading the model"),
        ("Unpicklable", "saving the model of .* raised .*lambda"),
    ],
)
def test_a_broken_promise_is_named(name, promise):
    with pytest.raises(ContractError, match=promise):
        check_model(getattr(own_models, name))


def test_the_contract_is_not_checked_on_no_examples():
    with pytest.raises(SettingsError, match="at least one"):
        check_model("window", iter([]))


def test_a_river_model_answers_as_in_a_plain_loop():
    model, learner = own_models.scaled_tree(), create_learner(MODULE + "scaled_tree")
    for example in EXAMPLES:
        assert learner.predict_one(example.x) == model.predict_one(example.x)
        model.learn_one(example.x, example.y)
        learner.learn_one(example.x | {"gap": None}, example.y)


def test_a_binary_model_answers_in_the_labels_that_it_was_taught():
    learner, correct = trained(EXAMPLES, MODULE + "logistic")
    assert correct > 450
    assert sorted(map(repr, learner.predict_proba_one(EXAMPLES[0].x))) == ["0", "1"]


def test_a_scikit_learn_model_takes_text_gaps_and_late_classes():
    xs, ys = zip(*messy_stream(440, seed=1), strict=True)
    xs = [{name: value for name, value in x.items() if name != "b"} for x in xs]
    learner = create_learner(MODULE + "sgd")
    predicted = learner.test_then_train(xs, ys)
    assert sum(p == y for p, y in zip(predicted[-100:], ys[-100:], strict=True)) > 70
    learner.test_then_train([{"c": "new"}] * 40, ["late"] * 40)
    assert (learner.predict_one({"c": "new"}), learner.predict_proba_one({})) == ("late", {})


def test_a_factory_may_return_a_builtin_learner():
    saved = trained(EXAMPLES, MODULE + "tuned")[0].to_bytes()
    assert saved == trained(EXAMPLES, "iblds:k=3")[0].to_bytes()
    assert isinstance(load_learner(saved), IBLDS)


class TestStoredState:
    """Tests how a user's model is saved, signed and loaded."""

    def test_own_bytes_need_no_key(self, monkeypatch):
        monkeypatch.delenv("IBLDS_STATE_KEY")
        spec = MODULE + "Majority:step=2"
        saved = trained(EXAMPLES, spec)[0].to_bytes()
        assert load_learner(saved, learner=spec).model.counts.total() == 1_200
        with pytest.raises(SettingsError, match=r"Majority:step=2, not .*Majority: use"):
            load_learner(saved, learner=MODULE + "Majority")
        with pytest.raises(SettingsError, match="set IBLDS_STATE_KEY"):
            check_can_be_saved(MODULE + "scaled_tree", "classification")

    @pytest.mark.parametrize("signature", [b"", b"forged", None, "the old one"])
    def test_nothing_is_unpickled_without_its_signature(self, signature, tmp_path):
        class Payload:
            """Creates a folder when it is unpickled."""

            def __reduce__(self):
                return os.mkdir, (str(tmp_path / "unpickled"),)

        saved = MODEL_FORMAT.deserialize(create_learner(MODULE + "scaled_tree").to_bytes())
        saved.plugin.data = pickle.dumps(Payload())
        if signature != "the old one":
            saved.plugin.signature = signature
        with pytest.raises(SnapshotError):
            load_learner(MODEL_FORMAT.serialize(saved), learner=MODULE + "scaled_tree")
        assert list(tmp_path.iterdir()) == []

    def test_another_key_is_named(self, monkeypatch):
        saved = create_learner(MODULE + "scaled_tree").to_bytes()
        monkeypatch.setenv("IBLDS_STATE_KEY", "another")
        with pytest.raises(SnapshotError, match="another IBLDS_STATE_KEY"):
            load_learner(saved, learner=MODULE + "scaled_tree")

    def test_a_name_in_a_file_or_checkpoint_is_never_imported(self, tmp_path, monkeypatch):
        (tmp_path / "planted.py").write_text("make = dict")
        monkeypatch.syspath_prepend(tmp_path)
        stream = learning(MODULE + "Majority").open("s", PLACE, None)
        stream.learner.name = "planted:make"
        with pytest.raises(SnapshotError, match="is not imported automatically"):
            load_learner(stream.learner.to_bytes())
        with pytest.raises(SettingsError, match="of --learner planted:make"):
            learning(MODULE + "Majority").open("s", PLACE, stream.to_bytes())
        assert describe(stream.learner.to_bytes())["learner"] == "planted:make"
        assert "planted" not in sys.modules


class TestFailures:
    """Tests how failures of a model or its factory are isolated and reported."""

    @pytest.mark.parametrize(
        ("poison", "cause"),
        [
            ("learn", "learn_one raised KeyError: 'poisoned' (own_models.py, line"),
            ("predict", "predict_one raised SystemExit"),
            ("answer", "prediction is invalid"),
            ("proba", "do not add up to 1"),
        ],
    )
    def test_a_failing_record_affects_no_other_record(self, poison, cause):
        good, bad = {"x": {"a": 1}, "y": "yes"}, {"x": {"poison": poison}, "y": "no"}
        task = new_task(learning(MODULE + "Majority"))
        outputs = feed(task, log_of(good, good, bad, good))
        (refused,) = [output for _, output in outputs if isinstance(output, Rejection)]
        assert (refused.record.offset(), cause in refused.reason) == (2, True)
        metrics = series(outputs)
        assert (metrics["examples_total"], metrics["correct_total"]) == (3, 2)
        assert (metrics["case_base_size"], metrics["shifts_total"]) == (1, 0)
        assert task.streams.get("s").learner.classes == ["yes"]

    def test_a_failed_first_example_leaves_nothing_behind(self):
        learner = create_learner(MODULE + "Majority")
        with pytest.raises(InvalidInputError):
            learner.learn_one({"poison": "learn"}, "no")
        assert learner.to_bytes() == create_learner(MODULE + "Majority").to_bytes()

    def test_a_query_that_fails_is_answered_with_its_error(self):
        application = learning(MODULE + "Majority")
        stream = application.open("s", PLACE, None)
        list(stream.process(log_of({"x": {"a": 1}, "y": "yes"}), JournalBuffer(0)))
        poisons = ["predict", "none", "explain"]
        queries = log_of(*({"id": p, "x": {"poison": p}, "explain": True} for p in poisons))
        replies = QueryResponder(application).respond(stream, queries, QueryContext())
        answers = {a.id: a for a in (decode(reply.answer, Answer) for reply in replies)}
        assert [bool(answers[poison].error) for poison in poisons] == [True, False, True]
        assert (answers["none"].proba, answers["none"].neighbors[0].y) == ({"yes": 1}, "yes")

    @pytest.mark.parametrize(
        "spec", ["knn:limit=20", "selftrain:limit=20", "selftrain:limit=20,strategy=every,start=5"]
    )
    def test_a_full_memory_refuses_examples_in_any_batching(self, spec):
        log = log_of(*({"x": {"a": i, "c": f"c{i}"}, "y": i % 2} for i in range(120)))
        whole, pieces = new_task(learning(spec)), new_task(learning(spec))
        refused = [out for _, out in feed(whole, log, 120) if isinstance(out, Rejection)]
        metrics, learner = series(feed(pieces, log, 7)), whole.streams.get("s").learner
        assert "has reached its limit of 20 cases" in refused[0].reason
        assert metrics["examples_total"] == learner.examples == 120 - len(refused)
        assert whole.streams.get("s").to_bytes() == pieces.streams.get("s").to_bytes()
        assert load_learner(learner.to_bytes()).predict_one({"a": 1}) is not None

    @pytest.mark.parametrize(
        ("spec", "cause"),
        [
            ("nowhere.mine:make", "importing nowhere.mine:make raised ModuleNotFoundError"),
            (MODULE + "absent", "no attribute 'absent'"),
            (MODULE + "THE_ONLY_ONE", "must be a function or a class"),
            (MODULE + "singleton", "same model each time"),
            (MODULE + "Majority:depth=3", "unexpected keyword argument 'depth'"),
            ("builtins:dict", "has neither learn_one and predict_one, nor partial_fit"),
        ],
    )
    def test_an_unusable_factory_is_reported(self, spec, cause):
        with pytest.raises(SettingsError, match=cause):
            warm_up(spec)


def test_an_installed_package_adds_a_learner_by_name(tmp_path):
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[iblds.learners]\ncounter = collections_of_mine:make\n")
    (tmp_path / "collections_of_mine.py").write_text(
        "class make:\n def __init__(self, y): self.y = y\n"
        " def learn_one(self, x, y): pass\n def predict_one(self, x): return self.y\n"
    )
    program = "import iblds; print(iblds.create_learner('counter:y=7').predict_one({}) + 1)"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path) == b"8\n"


def test_evaluate_takes_a_regressor_from_the_current_folder(tmp_path):
    (tmp_path / "mine.py").write_text("from sklearn.linear_model import SGDRegressor as make")
    rows = [(i % 7 / 7, i % 7 / 2 + i / 1e4) for i in range(200)]
    (tmp_path / "rent.csv").write_text("size,rent\n" + "".join(f"{a},{b}\n" for a, b in rows))
    command = "evaluate", "rent.csv", "--learner", "mine:make", "--json"
    variables = {"PYTHONSAFEPATH": "1"}  # as for the installed command
    done = run_iblds(*command, "--task", "regression", cwd=tmp_path, variables=variables)
    summary = json.loads(done.stdout)
    model, errors = SGDRegressor(random_state=0), []
    for i, (size, rent) in enumerate(rows):
        errors += [abs(model.predict([[size]])[0] - rent)] if i else []
        model.partial_fit([[size]], [rent])
    assert summary["mae"] == pytest.approx(sum(errors) / len(errors))
    assert "--task regression" in one_line_error(run_iblds(*command, cwd=tmp_path, check=False))
