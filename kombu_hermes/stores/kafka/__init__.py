"""Apache Kafka, as Hermes's KafkaDriver uses it: one bare envelope a record, with its id as the key."""
