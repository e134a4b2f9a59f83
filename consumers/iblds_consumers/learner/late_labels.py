"""Makes examples of the queries that await a label, where there is no relay to do it."""

from iblds.core.events import (
    Example,
    LateLabel,
    Served,
    ServedAnswer,
    WaitingQuery,
)
from iblds.errors import InvalidInputError
from iblds.features.checks import check_storable, check_text
from iblds.features.targets import checked_target
from iblds.wire.records import KafkaRecord
from iblds_consumers.learner.join_buffer import JoinBuffer, JoinBufferState
from iblds_consumers.learner.journal import JoinSide
from iblds_consumers.learner.options import LearnerOptions
from iblds_consumers.learner.trainer import Trainer

# The learner cannot pass these records on to the relay. While the learner is down, the relay would
# give the default label to an event whose label lies unread in the examples topic.
QUERY_IN_JOB = (
    "in a job, a query cannot await its label: ask without await_label, and send its id and x to "
    "the job's posted-events topic, under the same key"
)
_LABEL_IN_JOB = (
    "in a job, the relay joins the labels: send this record to the job's posted-labels topic, "
    "under the same key"
)


class LateLabelJoin:
    """Checks one stream's waiting queries and late labels, and has each pair learned."""

    def __init__(self, options: LearnerOptions, trainer: Trainer, state: JoinBufferState) -> None:
        self._options, self._trainer = options, trainer
        self.buffer = JoinBuffer(options.waiting_limits, state)

    def side_of(self, event: WaitingQuery | LateLabel, record: KafkaRecord) -> JoinSide:
        """Returns the event as it is journaled, or refuses it before anything has changed.

        A job refuses a label, unless its query has been waiting since before the job.
        """
        timestamp = record.timestamp()[1]
        if isinstance(event, WaitingQuery):
            return JoinSide(event.id, event.awaiting, None, timestamp, len(record.value() or b""))
        if self._options.has_relay() and not self.buffer.is_waiting(event.id):
            raise InvalidInputError(_LABEL_IN_JOB)
        self._trainer.check_class(event.y)
        return JoinSide(event.id, None, event.y, timestamp, 0)

    def add(self, offset: int, side: JoinSide) -> None:
        limits, task = self._options.limits, self._options.task
        id, query, label, time_ms, size = side
        check_text("the id", id, limits)
        if query is None:
            label = checked_target(label, task, limits)
            query = self.buffer.add_label(id, label, time_ms)
        else:
            check_storable(query.x, limits)
            if query.y is not None:
                checked_target(query.y, task, limits)
            # Use the query's own time, or a late answer would make waiting labels look old.
            if query.time_ms and 0 < query.time_ms < time_ms:
                time_ms = query.time_ms
            if query.learner != (name := self._options.name):  # this learner was a shadow
                query = Served(
                    query.x,
                    self._trainer.scorer.predict_now(query.x),
                    name,
                    query.time_ms,
                    weight=query.weight,
                    is_scored=query.is_scored,
                    propensity=query.propensity,
                )
            label = self.buffer.add_query(id, query, size, time_ms)
        if query is not None and label is not None:
            is_own = query.learner == self._options.name
            served = (
                ServedAnswer(
                    query.y,
                    {},
                    query.learner,
                    None,
                    query.upper,
                    query.lower,
                    query.quantiles,
                    explored=query.explored,
                )
                if is_own
                else None
            )
            example = Example(query.x, label, id, None, served, query.time_ms, time_ms)
            example.weight, example.propensity = query.weight, query.propensity
            self._trainer.learn(offset, example, label if query.is_scored else None)
            self.buffer.settle(id)
