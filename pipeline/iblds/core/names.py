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


def words_of(name: str) -> list[str]:
    """Splits a name such as `card.merchantId` into lower-case words. There is at least one."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)] or [""]


def last_word(name: str) -> str:
    return words_of(name)[-1]


def is_label_name(name: str) -> bool:
    """A name in one letter case, such as `ISFRAUD`, does not show where its words end."""
    return last_word(name).removeprefix("is") in LABEL_WORDS


def may_name_outcome(name: str) -> bool:
    words = set(words_of(name))
    return bool(words & _OUTCOME_WORDS) and not words & _PAST_WORDS


def is_code_name(name: str) -> bool:
    return last_word(name) in CODE_WORDS or words_of(name.rpartition(".")[2])[0] == "id"


def is_amount_name(name: str) -> bool:
    return last_word(name) in _AMOUNT_WORDS
