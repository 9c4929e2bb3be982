"""HTTP itself: connections, bodies, query strings and error answers."""
