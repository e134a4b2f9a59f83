"""Encodes a stream's examples, and adds the new features, categories and classes that they hold."""

from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from typing import Any

from iblds.core.model import TaskKind
from iblds.core.text_fields import texts_in
from iblds.core.values import Features, Identifier, Label, Target, class_key, hash_id
from iblds.errors import InvalidInputError, SnapshotError, quoted
from iblds.features.checks import check_text
from iblds.features.encoding.categories import CategoryTable
from iblds.features.encoding.columns import CheckedRecord, Columns, Values, admission_order
from iblds.features.encoding.entity_ids import IdMask
from iblds.features.encoding.kinds import is_quantity
from iblds.features.encoding.layout import NeedsValidationError, RowLayout
from iblds.features.encoding.revision import Revision
from iblds.features.encoding.usage import Usage
from iblds.features.targets import Classes, checked_label, checked_number
from iblds.limits import MAX_CATEGORY_TABLE_CELLS

# These replace a class code. QUERY marks a row that is only predicted, and UNLABELLED marks a row
# that the learner labels itself.
QUERY = -1
UNLABELLED = -2


class Schema:
    """The features, categories and classes of one stream, and the layout of its rows."""

    def __init__(
        self,
        columns: Columns,
        categories: CategoryTable,
        classes: Classes,
        usage: Usage,
        task: TaskKind,
        takes_text: bool,
    ) -> None:
        self.is_regression, self._takes_text = task == "regression", takes_text
        self._columns, self._categories, self._classes = columns, categories, classes
        self.usage, self._revision = usage, Revision(columns, categories, usage)
        self.categorical, self.column_of_code = categories.by_column, categories.column_of_code
        self.uses, self.remove_categories = categories.uses, categories.remove
        self.classes, self.note_erased = classes.labels, self._revision.note_erased
        self.needs_revision = False
        """Whether `revise` must be called once the model has run the last encoded example."""
        self.introducers: dict[int, int] = {}
        """By category code, the hash of the id of the provisional example that first held it."""
        self.id_mask = IdMask(columns, categories)
        self._update_layout()
        kinds = columns.state.free | {
            feature.column: columns.is_categorical[name]
            for name, feature in columns.features.items()
        }
        if self.categorical.keys() != {column for column in kinds if kinds[column]}:
            raise SnapshotError("the model is corrupt: its categories do not match its features")
        if usage.state.features.keys() != self.layout.slots.keys():
            raise SnapshotError("the model is corrupt: its counts do not match its features")

    @property
    def outputs(self) -> int:
        """The number of outputs per prediction: one for each class, or one in regression."""
        return 1 if self.is_regression else len(self.classes)

    def encode_query(self, x: Features) -> list[float]:
        """Encodes a query. Features and categories that were never learned count as missing."""
        if row := self.layout.fast_row(x):
            return row
        if texts := texts_in(x := self.layout.prepared(x)):
            row = self.encode_query(self.layout.without_texts(x, texts))
            return self.layout.with_texts(row, texts)
        try:
            return self.layout.row(x, [], is_query=True)
        except NeedsValidationError:
            record = self._columns.checked(x)
            self._check_words(record)
            return self.layout.row(record.known, [])

    def encode_example(
        self, x: Features, y: object, uses: int = 1, introducer: Identifier | None = None
    ) -> tuple[list[float], Any]:
        """Returns an example's row, and its class code or numeric target.

        New features, categories and classes are added, unless the example is refused. Pass `uses=0`
        for an example that will be encoded again, so that its categories are counted only once.
        """
        code: float | None
        if self.is_regression:
            label, code = None, checked_number(y)
        else:
            label = y if type(y) is str or type(y) is int or y is None else checked_label(y)
            code = UNLABELLED if label is None else self._classes.codes.get(class_key(label))
        if code is None and label is not None:
            self._check_new_class(label)
        names: Collection[str] | None = None
        if (row := self.layout.fast_row(x)) is None:
            if texts := texts_in(x := self.layout.prepared(x)):
                x = self.layout.without_texts(x, texts)
                row, code = self.encode_example(x, y, uses, introducer)
                return self.layout.with_texts(row, texts), code
            row, names = self._admitted_row(x, introducer)
        if code is None:
            code = UNLABELLED if label is None else self._classes.admit(label)
        if names is None:
            self.usage.count(code)
        else:
            self._count_and_look_for_changes(code, names)
        for column in self.categorical:
            if type(category := row[column]) is int:
                self.uses[category] += uses
        return row, code

    def encode_batch_fast(
        self, xs: Sequence[Features], ys: Sequence[Target | None]
    ) -> tuple[bytes, Sequence[float]] | None:
        """Returns the rows as packed doubles, and their class codes or numeric targets.

        Returns None unless every example qualifies for the fast path.
        """
        if (encoded := self.layout.fast_rows(xs)) is None:
            return None
        try:
            codes = self.encode_known_targets(ys)
        except (KeyError, TypeError, OverflowError, ValueError, InvalidInputError):
            return None
        rows, categories = encoded
        self.count_examples(categories, codes)
        return rows, codes

    def encode_known_targets(self, ys: Iterable[Target | None]) -> list[float]:
        """Raises `KeyError` for a new class, and `InvalidInputError` for a bad number."""
        if self.is_regression:
            return list(map(checked_number, ys))
        return list(map(self._classes.codes.__getitem__, map(class_key, ys)))

    def count_examples(self, categories: Iterable[list[int]], targets: Sequence[float]) -> None:
        """Counts examples that hold every feature. `categories` has the codes of each column."""
        uses = self.uses
        for category in chain.from_iterable(categories):
            uses[category] += 1
        self.usage.count_complete(targets)

    def revise(self) -> tuple[list[int], list[int]]:
        """Evicts categories and changes features. Returns the codes and columns that are freed."""
        self.needs_revision, codes, columns = False, self._categories.evict(), []
        if self._revision.is_due:
            columns = self._revision.apply()
            codes += [code for column in columns for code in self._categories.clear_column(column)]
            self._update_layout()
        return codes, columns

    def mask_ids(self, names: list[str]) -> None:
        for name in names:
            self._columns.features[name].is_masked = True
        self._update_layout()

    def _admitted_row(
        self, x: Features, introducer: Identifier | None
    ) -> tuple[list[float], Collection[str]]:
        """Encodes an example, and adds the new features and categories.

        Also returns the names of the features that it holds, whether with a value or with null.
        """
        new_categories: list[tuple[str, str]] = []
        quantities: list[str] = []
        try:
            row, has_new_names = self.layout.row(x, new_categories), False
        except NeedsValidationError:
            record, new_categories = self._columns.checked(x), []
            new_values = self._admit_names(record)
            x, has_new_names = record.known | new_values, bool(new_values)
            row, quantities = self.layout.row(x, new_categories), record.quantities
        for name, text in new_categories:
            self._check_category(name, text)
        may_grow = len(self.column_of_code) * len(self.classes) <= MAX_CATEGORY_TABLE_CELLS
        for name, text in sorted(new_categories, key=lambda new: admission_order(new[0])):
            column = self.layout.slots[name][0]
            if (code := self._categories.admit(column, text, may_grow=may_grow)) is not None:
                row[column] = code
                self.introducers.pop(code, None)
                if introducer is not None:
                    self.introducers[code] = hash_id(introducer)
                is_number = name in quantities or ("." in text and is_quantity(text))
                if is_number or text.isdecimal() or text[:1] == "-":
                    self._revision.note_number(name, is_quantity=is_number)
        if has_new_names:
            self._update_layout()
        return row, x.keys()

    def _admit_names(self, record: CheckedRecord) -> Values:
        """Adds the new features that fit, and returns their values. A refusal adds nothing."""
        columns, revision = self._columns, self._revision
        self._check_words(record)
        columns.check_can_learn(record)
        new_values = columns.new_values(record)
        for name, value in (record.known | new_values).items():
            if isinstance(value, str):
                self._check_category(name, value)
        for name, word in record.stray_words.items():
            revision.note_word(name, word)
        columns.add_new(new_values, record)
        for name in new_values:
            self.usage.add_feature(name)
        if new_values:
            self._update_layout()
        if len(new_values) < len(record.new) + len(record.new_words):
            revision.note_no_room()
        return new_values

    def _count_and_look_for_changes(self, target: float, names: Collection[str]) -> None:
        if len(names) == len(self.layout.slots):
            self.usage.count(target)
        else:
            self.usage.count(target, names)
            self._revision.note_absence()
        self.needs_revision = self._revision.is_due or bool(self._categories.overfull_columns)

    def _check_words(self, record: CheckedRecord) -> None:
        for name, word in record.stray_words.items():
            if self._revision.is_settled(name):
                self._columns.check_is_number(name, word)

    def _check_category(self, name: str, text: str) -> None:
        if len(text) > self._columns.limits.max_text or not text.isascii():
            check_text(f"feature {quoted(name)}", text, self._columns.limits)

    def _check_new_class(self, label: Label) -> None:
        self._classes.check_can_admit(label)
        if len(self.column_of_code) * len(self.classes) > MAX_CATEGORY_TABLE_CELLS:
            raise InvalidInputError(
                "the number of categories times the number of classes exceeds the limit of "
                f"{MAX_CATEGORY_TABLE_CELLS:,}"
            )

    def _update_layout(self) -> None:
        self.id_mask.index()
        self.layout = RowLayout(self._columns, self._categories, self.id_mask, self._takes_text)
        self.names = self.layout.names
