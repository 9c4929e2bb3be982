"""A recorder's directory: checksummed files, the log, history segments, checkpoints and recovery."""
