"""The requests and replies of the HTTP interface, which the client and the command line share."""
