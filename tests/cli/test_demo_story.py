"""Tests that the demo's sentences follow from the answers, and the payments have their habits."""

from collections import Counter, defaultdict

from iblds.sources.synthetic.payments import Payments
from iblds.wire.messages import Answer
from iblds_cli.demo.story import AccuracyStory, FraudStory


def simulated(count, speed=10):
    payments = Payments(0, speed, "run-")
    return [payments.next(0) for _ in range(count)]


def told(flags):
    answers = [
        Answer(own.record["transaction_id"], flags(own), {}, 0, "l") for own in simulated(9_000)
    ]
    story = FraudStory(Payments(0, 10))
    return story, [*story.update(answers[:100][::-1]), *story.update(answers[100:])]


def test_a_kind_of_fraud_is_found_only_if_the_answers_flag_it():
    story, sentences = told(lambda payment: "terminal" in (payment.fraud or ""))
    assert [own.split()[0] for own in sentences] == ["Fraud", "A", "The", "A"]
    assert "is compromised. It missed 0, and has now flagged 6 of the last 6" in sentences[2]
    assert story.false_alarms == 0
    story, sentences = told(lambda payment: not payment.is_fraud)
    assert not any("learned" in own for own in sentences)
    assert story.false_alarms == sum(not own.is_fraud for own in simulated(9_000))
    assert "no recent fraud flagged" in story.status_line()


def test_only_the_first_fall_and_recovery_are_told():
    story, curve = AccuracyStory("It shifts"), [0.5, 0.95, 0.6, 0.8, 0.92, 0.5, 0.95]
    sentences = [list(story.update({"prequential_accuracy": value})) for value in curve]
    assert list(map(len, sentences)) == [0, 0, 1, 0, 1, 0, 0]
    assert sentences[2] == ["It shifts, and the accuracy falls to 0.60."]


def test_cards_keep_to_their_terminals_and_about_one_payment_in_100_is_fraud():
    payments, terminals = simulated(60_000), defaultdict(Counter)
    for record in (own.record for own in payments):
        terminals[record["card"]["id"]][record["terminal"]] += 1
    at_usual = sum(count for own in terminals.values() for _, count in own.most_common(3))
    assert at_usual > 0.85 * len(payments)
    assert 0.01 < sum(own.is_fraud for own in payments) / len(payments) < 0.014
