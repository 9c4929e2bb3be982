"""The core's values as bytes: their stored names, msgpack and compression."""
