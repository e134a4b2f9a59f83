"""Proposes a job's options from a sample of its events, and of its labels if they come apart."""

from collections.abc import Mapping, Sequence

from iblds.job.inference.entities import guess_entities
from iblds.job.inference.features import sort_features
from iblds.job.inference.ids import guess_ids
from iblds.job.inference.labels import guess_labels, labelled_events
from iblds.job.inference.leaks import Leak, LeakFinder
from iblds.job.inference.markers import guess_markers
from iblds.job.inference.proposal import Guess, Proposal, Sample
from iblds.job.inference.times import guess_date_format, guess_times
from iblds.job.inference.waits import guess_wait
from iblds.job.options import as_names


def propose(
    events: Sample,
    labels: Sample | None,
    given: Mapping[str, object],
    *,
    needs_id: bool = True,
    needs_time: bool = False,
    is_offline: bool = False,
    wants_entities: bool = False,
    tables: Sequence[Sample] = (),
) -> Proposal:
    """Keeps the `given` options, and guesses the others.

    A job that joins labels `needs_id`, and a backtest of a file `needs_time`. Inference then
    takes a field on weaker evidence, where it would otherwise go without.

    An evaluation `is_offline`. It prints warnings beside its figures, so it may take a doubtful
    label and keep a feature that mirrors the label, which a live job may not. `tables` are samples
    of the lookups' rows.
    """
    given = {**given, **_as_spelled_in(events, given, "id", "time", "weight", "value")}
    if (value := given.get("value")) in events.fields:
        given["numeric"] = tuple(dict.fromkeys([*as_names(given.get("numeric", ())), value]))
    given |= _as_spelled_in(labels or events, given, "label", "label_id", "label_time")
    proposal = Proposal({name: Guess(value) for name, value in given.items()})

    def add(guesses: dict[str, Guess]) -> None:
        proposal.options |= {name: guesses[name] for name in guesses if name not in given}

    add(guess_ids(events, labels, proposal, needs_id=needs_id))
    add(guess_times(events, labels, proposal, needs_time=needs_time))
    add(guess_labels(events, labels, proposal, is_offline=is_offline))
    add(guess_date_format(events, labels, proposal, is_offline=is_offline))
    if "after" not in given:
        add(guess_wait(events, labels, proposal))
    if proposal.value("positive"):
        advice = "the probability from which that class is the answer, such as 0.1"
        add({"threshold": Guess(None, f"{advice}; by default, the likeliest class is")})
        if proposal.value("default_label") is not None:
            is_needed = any(name in given for name in ("threshold", "budget", "cost"))
            advice = "true or false, with a threshold: whether flagged events are stopped"
            add({"blocking": Guess(None, advice, is_sure=not is_needed)})
    is_timed = proposal.value("time") and not proposal.value("horizon")
    is_late = bool(labels or needs_time or events.updates)
    if (
        wants_entities
        and is_timed
        and (found := guess_entities(events, proposal, has_late_labels=is_late))
    ):
        add({"entities": found})
    sort_features(events, proposal, [] if is_offline else _leaks(events, labels, proposal))
    for table in tables:
        sort_features(table, proposal)
    if not is_offline and (markers := guess_markers(events, labels, proposal)):
        add({"missing": markers})
    return proposal


def _leaks(events: Sample, labels: Sample | None, proposal: Proposal) -> list[Leak]:
    if proposal.value("horizon"):  # the label comes from a later event
        return []
    finder = LeakFinder()
    finder.add(labelled_events(events, labels, proposal))
    return finder.find(proposal.value("task") or "classification")


def _as_spelled_in(sample: Sample, given: Mapping[str, object], *options: str) -> dict[str, object]:
    names = {option: str(given[option]) for option in options if option in given}
    return {option: sample.spelling_of(name) or name for option, name in names.items()}
