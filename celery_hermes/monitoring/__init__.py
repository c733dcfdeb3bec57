"""What workers keep in the store for operators: who is alive, and counts of what they have done."""
