"""Where change events are delivered: a folder or a Kafka topic."""
