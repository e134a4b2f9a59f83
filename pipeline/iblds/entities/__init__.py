"""Entity features: what the earlier events and labels of a card or a customer say of an event."""
