"""The simulator's HTTP side: the server, the routes and the documents that they send."""
