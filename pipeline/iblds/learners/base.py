"""What every learner offers, written once on top of one batch call."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from iblds.core.model import Neighbor
from iblds.core.values import Features, Identifier, Label, Target
from iblds.errors import InvalidInputError, SettingsError, SnapshotError
from iblds.features import QUERY, Schema, SchemaState, checked_label
from iblds.learners.batch import Batch
from iblds.limits import Limits
from iblds.search.arrays import Doubles, Ints
from iblds.snapshot import Format

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

S = TypeVar("S", bound="DataclassInstance")
Arrays = dict[str, NDArray[Any]]


class Outcome(NamedTuple):
    """For each row of a batch, what the learner said before it learned that row."""

    predicted: Ints
    """Class codes; -1 while the model is empty."""
    shares: Doubles
    """By row and class code."""
    sizes: Ints
    """Cases in memory after the row."""


class SavedModel(msgspec.Struct):
    learner: str
    settings: dict[str, Any]
    schema: SchemaState
    size: int
    arrays: dict[str, bytes]
    ids: dict[int, Identifier]


MODEL_FORMAT = Format("model", b"modl", 1, SavedModel)


class Learner(ABC, Generic[S]):
    """A classifier that learns one example at a time.

    Results depend on the order of the examples alone: not on batching, on the order of keys in
    `x`, on predictions made in between, or on being saved and loaded. Use from one thread.
    """

    name: ClassVar[str]
    settings_type: ClassVar[type[Any]]
    takes_unlabelled: ClassVar[bool] = False
    adjustable: ClassVar[frozenset[str]] = frozenset()
    """Settings that shape no model, and so may differ from those it was saved with."""

    def __init__(self, *, limits: Limits | None = None, **settings: Any) -> None:
        self.settings: S = self.checked_settings(settings)
        self._schema = Schema(limits or Limits())
        self._ids: dict[int, Identifier] = {}
        self._single = self._room_for_one()

    # The public interface

    def learn_one(self, x: Features, y: Target | None, id: Identifier | None = None) -> None:
        """Learns an example, or raises `InvalidInputError` and stays as it was."""
        if id is None and y is not None:  # the usual case, without the cost of a batch
            self._run_one(*self._schema.encode_example(x, y), tests=False)
            return
        batch = self.new_batch()
        batch.add_example(x, y, id)
        self.run(batch, tests=False)

    def predict_one(self, x: Features) -> Label | None:
        """The most likely label, or None while the model is empty."""
        code = self._ask(x).predicted[0]
        return self._schema.classes[code] if code >= 0 else None

    def predict_proba_one(self, x: Features) -> dict[Label, float]:
        """A probability for every label seen so far."""
        proba: dict[Label, float] = {}
        for label, share in zip(self.classes, self._ask(x).shares[0].tolist(), strict=True):
            proba[label] = proba.get(label, 0.0) + share  # 1 and True are one key in a dict
        return proba

    def test_then_train(
        self, xs: Iterable[Features], ys: Iterable[Label | None]
    ) -> list[Label | None]:
        """Predicts each example and then learns it, in one compiled call.

        If one is refused, those before it have been learned, as in a loop over `learn_one`.
        """
        batch = self.new_batch()
        try:
            for x, y in zip(xs, ys, strict=True):
                batch.add_example(x, y)
        except InvalidInputError as error:
            raise InvalidInputError(f"example {len(batch.labels)}: {error}") from None
        finally:
            outcome = self.run(batch)
        return self.labels_of(outcome.predicted.tolist())

    def explain_one(self, x: Features) -> list[Neighbor]:
        """The stored cases nearest to `x`, nearest first."""
        row = np.array(self._schema.encode_query(x), np.float64)
        stored = self._arrays()
        return [
            Neighbor(
                id=self._ids.get(int(stored["arrivals"][slot])),
                y=self._schema.classes[stored["labels"][slot]],
                distance=distance,
                age=self.examples - 1 - int(stored["arrivals"][slot]),
                x=self._schema.decode(stored["values"][slot].tolist()),
            )
            for slot, distance in (self._nearest(row) if self.size else [])
        ]

    def to_bytes(self) -> bytes:
        """The whole model, for `iblds.load_learner`. Equal models give equal bytes."""
        self._drop_unused_ids()
        arrays = {name: array.tobytes() for name, array in self._arrays().items()}
        settings = asdict(self.settings)
        state = self._schema.state
        return MODEL_FORMAT.seal(
            SavedModel(self.name, settings, state, self.size, arrays, self._ids)
        )

    @property
    def classes(self) -> list[Label]:
        """The labels seen so far, in order of first appearance."""
        return list(self._schema.classes)

    @property
    @abstractmethod
    def examples(self) -> int:
        """How many examples have been learned."""

    @property
    @abstractmethod
    def size(self) -> int:
        """How many cases are in memory."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (type(self), self.to_bytes(), self._schema.limits)

    # What the offline loop and the learner consumer build on

    def new_batch(self) -> Batch:
        return Batch(self._schema, takes_unlabelled=self.takes_unlabelled)

    def run(self, batch: Batch, *, tests: bool = True) -> Outcome:
        """Without `tests`, a learner may skip the predictions that it has no use for itself."""
        if batch.ids:
            self._note_ids(batch)
        outcome = self.run_arrays(*batch.arrays(), tests=tests)
        if batch.ids and len(self._ids) > 2 * self.size + 1_024:
            self._drop_unused_ids()
        return outcome

    def run_arrays(self, rows: Doubles, labels: Ints, *, tests: bool = True) -> Outcome:
        outcome = self._new_outcome(len(labels))
        self._run(rows, labels, outcome, tests)
        return outcome

    def labels_of(self, codes: Iterable[int]) -> list[Label | None]:
        table = [*self._schema.classes, None, None]  # the codes -2 and -1 have no label
        return [table[code] for code in codes]

    def check_id(self, id: Identifier) -> None:
        self._schema.check_text("the id", id)

    def check_storable(self, x: Features) -> None:
        self._schema.check_storable(x)

    def checked_label(self, y: object) -> Label:
        label = checked_label(y)
        self._schema.check_text("the label", label)
        return label

    @property
    def spec(self) -> str:
        """The name and unusual settings, as `create_learner` takes them."""
        usual = asdict(self.settings_type())
        unusual = [f"{k}={v}" for k, v in asdict(self.settings).items() if v != usual[k]]
        return self.name + ":" * bool(unusual) + ",".join(unusual)

    def adjust(self, settings: dict[str, Any]) -> None:
        """Changes settings that are `adjustable`."""
        self.settings = replace(self.settings, **settings)

    def feature_kinds(self) -> dict[str, str]:
        categorical = self._schema.categorical
        return {
            name: "categorical" if column in categorical else "numeric"
            for column, name in enumerate(self._schema.names)
        }

    def events(self) -> dict[str, int]:
        """Running totals: `shifts`, and `removed_<reason>` for cases."""
        return {}

    @classmethod
    def checked_settings(cls, settings: dict[str, Any], *, from_text: bool = False) -> Any:
        known = cls.settings_type.__dataclass_fields__
        if unknown := [name for name in settings if name not in known]:
            raise SettingsError(
                f"{cls.name} has no setting {unknown[0]!r}; it has {', '.join(known)}"
            )
        plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in settings.items()}
        try:
            return msgspec.convert(plain, cls.settings_type, strict=not from_text)
        except (msgspec.ValidationError, SettingsError) as error:
            raise SettingsError(f"{cls.name}: {str(error).replace('$.', '')}") from None

    @classmethod
    def restore(cls, saved: SavedModel, limits: Limits | None) -> Self:
        try:
            learner = cls(limits=limits, **saved.settings)
        except (SettingsError, TypeError) as error:
            raise SnapshotError(f"the model has unusable settings: {error}") from None
        learner._schema = Schema(learner._schema.limits, saved.schema)
        learner._ids = saved.ids
        fits = 0 <= saved.size * 8 == len(saved.arrays.get("labels", b""))
        arrays = learner._blank_arrays(saved.size if fits else 0)
        if not fits or any(len(saved.arrays.get(k, b"")) != a.nbytes for k, a in arrays.items()):
            raise SnapshotError("the model is corrupt: an array has the wrong size")
        for name, blank in arrays.items():
            blank[...] = np.frombuffer(saved.arrays[name], blank.dtype).reshape(blank.shape)
        if not learner._adopt(arrays):
            raise SnapshotError("the model is corrupt: its arrays contradict each other")
        return learner

    # What a learner implements

    @abstractmethod
    def _run(self, rows: Doubles, labels: Ints, outcome: Outcome, tests: bool) -> None: ...

    @abstractmethod
    def _nearest(self, row: Doubles) -> list[tuple[int, float]]:
        """Slots and distances."""

    @abstractmethod
    def _arrays(self) -> Arrays:
        """All state, including `values`, `labels` and `arrivals` by slot."""

    @abstractmethod
    def _blank_arrays(self, size: int) -> Arrays:
        """New arrays of the shapes that `_arrays` has under the current schema."""

    @abstractmethod
    def _adopt(self, arrays: Arrays) -> bool:
        """Takes over loaded state, if it is sound."""

    def _ask(self, x: Features) -> Outcome:
        return self._run_one(self._schema.encode_query(x), QUERY, tests=True)

    def _run_one(self, row: list[float], label: int, *, tests: bool) -> Outcome:
        """Reuses its arrays, so the outcome holds until the next call."""
        rows, labels, outcome = self._single
        if rows.size != len(row) or outcome.shares.size != len(self._schema.classes):
            rows, labels, outcome = self._single = self._room_for_one()
        rows[0], labels[0] = row, label
        outcome.shares.fill(0)
        self._run(rows, labels, outcome, tests)
        return outcome

    def _room_for_one(self) -> tuple[Doubles, Ints, Outcome]:
        return np.empty((1, len(self._schema.names))), np.empty(1, np.int64), self._new_outcome(1)

    def _new_outcome(self, rows: int) -> Outcome:
        shares = np.zeros((rows, len(self._schema.classes)))
        return Outcome(np.empty(rows, np.int64), shares, np.empty(rows, np.int64))

    def _note_ids(self, batch: Batch) -> None:
        arrival = self.examples
        for row, label in enumerate(batch.labels):
            if row in batch.ids:
                self._ids[arrival] = batch.ids[row]
            arrival += label != QUERY

    def _drop_unused_ids(self) -> None:
        if self._ids:
            arrivals = sorted(self._arrays()["arrivals"].tolist())
            self._ids = {
                arrival: self._ids[arrival] for arrival in arrivals if arrival in self._ids
            }


def _unpickle(kind: type[Learner[Any]], data: bytes, limits: Limits) -> Learner[Any]:
    return kind.restore(MODEL_FORMAT.open(data), limits)
