"""The write-ahead log: appending operations, and replaying them after a restart."""
