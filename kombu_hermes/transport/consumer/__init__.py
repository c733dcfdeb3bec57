"""From a claim to a delivery, and from the delivery's end back to the store."""
