"""The Python side of the text layer: it grows, saves and restores the kernel's arrays."""

import threading
from collections.abc import Mapping
from itertools import accumulate, groupby
from math import sqrt
from zlib import crc32

import numpy as np

from iblds.core.scripts import UNSPACED_SCRIPTS
from iblds.core.text_fields import Texts
from iblds.learners.hybrid.arrays import TALLY, Mixer, Trace
from iblds.learners.hybrid.text import kernel
from iblds.learners.hybrid.text.arrays import (
    COUNTERS,
    ENTRY_HEADER,
    MAX_TOKENS,
    MAX_WEIGHTS,
    PENDING_LENGTH,
    TOKEN,
    Documents,
    TextScratch,
    TextState,
    TokenWorkspace,
)
from iblds.learners.hybrid.text.spelling import normalised
from iblds.learners.hybrid.validation import are_bounded
from iblds.learners.rows.model import RowPredictions, have_same_layout
from iblds.search.arrays import Arrays, Doubles

PREFIX = "text."
# The tables start small, so that a job can have many small streams.
_SIZES = (MAX_WEIGHTS // 64, MAX_WEIGHTS // 8, MAX_WEIGHTS)
_WEIGHTS_PER_UPDATE = _WEIGHTS_PER_POWER = 4
_STALE_Z_SCORE = 3.0
_INITIAL_TRUST, _INITIAL_VARIANCES = (1.0, 0.5), (0.02, 0.1)


class _ThreadLocal(threading.local):
    """Holds the scratch space that all models on one thread share."""

    def __init__(self) -> None:
        self.workspace = TokenWorkspace(
            np.zeros(MAX_TOKENS, TOKEN),
            np.zeros(2 * MAX_TOKENS, np.int64),
            np.array(UNSPACED_SCRIPTS, np.int64),
        )
        self.entry = np.zeros(PENDING_LENGTH)
        """Stands in for `pending` while labels are prompt."""


_THREAD_LOCAL = _ThreadLocal()


class TextLayer:
    """Learns from the words of each row, and corrects the prediction of the other layers."""

    def __init__(self, *, is_regression: bool, is_lagging: bool) -> None:
        tally, size = np.zeros(1, TALLY), _SIZES[0]
        tally["is_regression"] = is_regression
        variances = np.array(_INITIAL_VARIANCES)
        voters, no_classes = len(variances), np.zeros((len(variances), 0))
        self._state = TextState(
            tally=tally,
            counters=np.zeros(1, COUNTERS),
            weights=np.zeros(size, np.float32),
            gradient_powers=np.zeros(size // _WEIGHTS_PER_POWER, np.float32),
            lagging_weights=np.zeros(0, np.float32),
            pending=np.zeros(0),
            mixer=Mixer(
                np.array(_INITIAL_TRUST), np.diag(variances), variances, no_classes, np.zeros(0)
            ),
            scratch=TextScratch(no_classes, np.zeros(voters), np.zeros(voters)),
        )
        if is_lagging:
            self.start_lagging()

    def run(self, texts: Mapping[int, Texts], trace: Trace, predictions: RowPredictions) -> None:
        """Corrects the predictions of the other layers, and learns the rows that they learned."""
        self._ensure_classes(trace.as_queried.shape[1])
        count, done = len(trace.steps), 0
        documents = _documents([texts.get(row, {}) for row in range(count)])
        while done < count:
            state, before = self._state, self._learned
            if not len(state.pending):
                state = state._replace(pending=_THREAD_LOCAL.entry)
            done = kernel.run(state, _THREAD_LOCAL.workspace, documents, trace, *predictions, done)
            if self._learned != before and self._learned % kernel.UPKEEP_INTERVAL == 0:
                self._grow_if_full()
                self._shrink_if_stale()

    def influences(self, texts: Texts, by_class: Doubles) -> dict[str, tuple[str, Doubles]]:
        """Returns each text normalised, with each character's part in the weighted scores."""
        spelled, documents = _spelled(texts), _documents([texts])
        parts = np.zeros(len(documents.characters))
        kernel.attribute(self._state, _THREAD_LOCAL.workspace, documents, by_class, parts)
        by_text = zip(spelled.items(), np.split(parts, documents.bounds[1:-1]), strict=True)
        return {name: (text, of_text) for (name, text), of_text in by_text}

    def trust(self) -> dict[str, float]:
        return dict(zip(kernel.VOTERS, self._state.mixer.weights.round(3).tolist(), strict=True))

    def start_lagging(self) -> None:
        """Makes the lagging weights a copy of the current ones, with no update pending."""
        state = self._state
        state.counters["pending_start"] = state.counters["pending_end"] = 0
        self._state = state._replace(
            lagging_weights=state.weights.copy(), pending=np.zeros(PENDING_LENGTH)
        )

    def drop_pending(self) -> None:
        """Merges the pending updates into the weights. Each holds the hashes of one row's words."""
        if len(self._state.pending):
            self.start_lagging()

    def arrays(self) -> Arrays:
        """With late labels, the current weights follow from the lagging ones, and are not saved."""
        state, tally, counters = self._state, self._state.tally.copy(), self._state.counters.copy()
        positions = np.arange(counters["pending_start"][0], counters["pending_end"][0])
        counters["pending_start"] = counters["pending_end"] = 0
        tally["classes"] = 0  # a query sets it too
        arrays = {
            "tally": tally,
            "counters": counters,
            "weights": state.lagging_weights if len(state.pending) else state.weights,
            "gradient_powers": state.gradient_powers,
            "pending": state.pending[positions % PENDING_LENGTH],
            "trust": state.mixer.weights,
            "covariance": state.mixer.covariance,
        }
        return {PREFIX + name: array for name, array in arrays.items()}

    def restore(self, saved: Arrays) -> bool:
        """Loads saved arrays into a new layer, and returns whether they were valid."""
        if not self._is_valid(saved):
            return False
        arrays, state = {name.removeprefix(PREFIX): saved[name] for name in saved}, self._state
        self._state = state._replace(
            tally=arrays["tally"],
            counters=arrays["counters"],
            weights=arrays["weights"],
            gradient_powers=arrays["gradient_powers"],
            mixer=state.mixer._replace(weights=arrays["trust"], covariance=arrays["covariance"]),
        )
        self.drop_pending()
        if length := len(arrays["pending"]):
            self._state.pending[:length] = arrays["pending"]
            self._state.counters["pending_end"] = length
            kernel.apply_pending(self._state, self._state.weights)
        return True

    @property
    def _learned(self) -> int:
        return int(self._state.tally["learned"][0])

    def _shrink_if_stale(self) -> None:
        """Halves weights that used to help and now clearly harm, as unlearning them takes long."""
        state, counters = self._state, self._state.counters[0]
        if counters["usual_gain"] > 0 and counters["gain"] < -_STALE_Z_SCORE * sqrt(
            counters["gain_power"]
        ):
            state.weights[:] *= 0.5
            state.gradient_powers[:] *= 0.25
            self.drop_pending()
        else:
            counters["usual_gain"] += 0.1 * (counters["gain"] - counters["usual_gain"])
        counters["gain"] = counters["gain_power"] = 0

    def _grow_if_full(self) -> None:
        """Repeats the tables. A slot is the low bits of a hash, so each token keeps its weights."""
        state = self._state
        needed = state.counters["updates"][0] * _WEIGHTS_PER_UPDATE
        size = next((size for size in _SIZES if size >= needed), MAX_WEIGHTS)
        if (repeats := size // len(state.weights)) <= 1:
            return
        self._state = state._replace(
            weights=np.tile(state.weights, repeats),
            gradient_powers=np.tile(state.gradient_powers, repeats),
        )
        self.drop_pending()

    def _ensure_classes(self, classes: int) -> None:
        state = self._state
        if classes > len(state.mixer.score):
            votes = np.zeros((len(kernel.VOTERS), classes))
            self._state = state._replace(
                mixer=state.mixer._replace(votes=votes, score=np.zeros(classes)),
                scratch=state.scratch._replace(scores=np.zeros((3, classes))),
            )

    def _is_valid(self, saved: Arrays) -> bool:
        """Compiled code has no bounds checks, so the lengths are checked here."""
        size, length = (np.size(saved.get(PREFIX + name, ())) for name in ("weights", "pending"))
        blank: Arrays = self.arrays() | {
            PREFIX + "weights": np.empty(size, np.float32),
            PREFIX + "gradient_powers": np.empty(size // _WEIGHTS_PER_POWER, np.float32),
            PREFIX + "pending": np.empty(length),
        }
        if not have_same_layout(saved, blank):
            return False
        tally, counters = saved[PREFIX + "tally"], saved[PREFIX + "counters"][0]
        return bool(
            size in _SIZES
            and length <= len(self._state.pending)
            and are_bounded(saved)
            and tally["is_regression"] == self._state.tally["is_regression"]
            and 0 <= tally["learned"][0] < 2**62
            and counters["pending_start"] == counters["pending_end"] == 0 <= counters["gain_power"]
            and (saved[PREFIX + "gradient_powers"] >= 0).all()
            and _has_whole_entries(saved[PREFIX + "pending"])
        )


def _has_whole_entries(pending: Doubles) -> bool:
    position = 0
    while position + ENTRY_HEADER <= len(pending):
        classes, tokens = map(int, pending[position + 1 : position + ENTRY_HEADER])
        if classes < 2 or tokens < 1:
            return False
        position += ENTRY_HEADER + classes + 2 * tokens
    return position == len(pending)


def _spelled(texts: Texts) -> dict[str, str]:
    """Normalises the texts, and sorts them so that the order of a record's keys does not matter."""
    return {name: normalised(texts[name]) for name in sorted(texts, key=str.casefold)}


def _documents(rows: list[Texts]) -> Documents:
    """Equal rows in a run, such as the variants of an explanation, share their texts."""
    texts: list[str] = []
    salts, spans = [], []
    for row, run in groupby(rows):
        spelled = _spelled(row)
        spans += [(len(texts), len(texts) + len(row)) for _ in run]
        texts += spelled.values()
        salts += [crc32(name.casefold().encode(errors="replace")) for name in spelled]
    return Documents(
        np.frombuffer(bytearray("".join(texts), "utf-32-le"), np.uint32),
        np.array([0, *accumulate(map(len, texts))], np.int64),
        np.array(salts, np.int64),
        np.array(spans, np.int64).reshape(-1, 2),
    )
