"""From bytes to events: a codec gives a record, its envelope is opened, its fields are mapped."""
