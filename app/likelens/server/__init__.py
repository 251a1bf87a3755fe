"""The HTTP interface: routes, access control and the web page."""
