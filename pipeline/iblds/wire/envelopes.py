"""What is wrapped around a record's fields."""

from iblds.wire.codecs.base import Record
from iblds.wire.fields import FieldMapping, Part
from iblds.wire.messages import ExampleMessage, QueryMessage

_MESSAGE_FIELDS = {*ExampleMessage.__struct_fields__, *QueryMessage.__struct_fields__}


def is_message(record: Record, fields: FieldMapping) -> bool:
    """Tells one of our messages from a flat record, which may have an object named `x` too."""
    if not isinstance(record.get("x", record.get("awaiting")), dict):
        return record.keys() == {"id", "y"}
    parts = {fields.part_of(name) for name in record.keys() - _MESSAGE_FIELDS}
    return Part.LABEL not in parts and ("y" in record or Part.ID not in parts)
