"""Amazon SQS, as Hermes's AmazonSqsDriver uses it: one bare envelope a message."""
