"""The history in segment files, and its compaction."""
