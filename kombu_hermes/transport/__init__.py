"""kombu's Transport and Channel, written once over the Store protocol."""
