"""The v2 API: the connection, its documents and its calls."""
