"""What the name of a field suggests about its role."""

import re

LABEL_NAMES = ("label", "class", "target")
ID_WORDS = {"id", "uuid", "ref", "reference", "key", "no", "number"}
CODE_WORDS = {"id", "code", "mcc", "zip", "postcode", "bin", "sku", "type", "category", "status"}
CODE_WORDS |= {"zipcode", "postalcode", "plz", "phone"}
TIME_WORDS = {"time", "timestamp", "ts", "at", "date", "datetime", "created", "epoch", "when"}
LABEL_WORDS = {"label", "target", "outcome", "fraud", "churn", "churned", "clicked"}
# These words often name a label, but may also name a feature.
_OUTCOME_WORDS = LABEL_WORDS | {"class", "click", "converted", "conversion", "chargeback", "spam"}
_OUTCOME_WORDS |= {"fraudulent", "defaulted", "survived", "diagnosis", "attrition", "anomaly"}
_PAST_WORDS = {"previous", "prev", "prior", "past", "last", "before", "count", "num"}
_AMOUNT_WORDS = {"amount", "price", "cost", "total", "revenue", "sales", "duration", "delay"}
_AMOUNT_WORDS |= {"ms", "seconds", "minutes", "hours", "days", "quantity", "cents"}
_ENTITY_WORDS = {"card", "customer", "user", "account", "device", "terminal", "merchant", "client"}
_ENTITY_WORDS |= {"shop", "store", "seller", "buyer", "sender", "receiver", "session", "ip"}
_ENTITY_WORDS |= {"item", "product", "sku", "sensor", "machine", "vehicle", "driver", "station"}


def words_of(name: str) -> list[str]:
    """Splits a name such as `card.merchantId` into lower-case words. There is at least one."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)] or [""]


def last_word(name: str) -> str:
    return words_of(name)[-1]


def is_label_name(name: str) -> bool:
    """Tells whether the last word names a label. In `ISFRAUD`, that word includes the `is`."""
    return last_word(name).removeprefix("is") in LABEL_WORDS


def may_name_outcome(name: str) -> bool:
    words = set(words_of(name))
    return bool(words & _OUTCOME_WORDS) and not words & _PAST_WORDS


def is_code_name(name: str) -> bool:
    return last_word(name) in CODE_WORDS or words_of(name.rpartition(".")[2])[0] == "id"


def is_amount_name(name: str) -> bool:
    return last_word(name) in _AMOUNT_WORDS


def is_entity_name(name: str) -> bool:
    """Tells whether a name suggests an entity's id: `card` or `shop_id`, but not `card_age`."""
    *others, last = words_of(name)
    is_numbered = last in ID_WORDS and bool(others) and others[-1] in _ENTITY_WORDS
    is_plain = last in _ENTITY_WORDS and not {"per", "by", "of", "for"} & set(others)
    return last in ("id", "uuid") or is_numbered or is_plain
