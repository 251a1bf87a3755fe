"""The image's health check. It prints the server's answer, which `docker inspect` then shows."""

import os
import sys
from http.client import HTTPConnection  # unlike urllib, it ignores proxy settings

connection = HTTPConnection("127.0.0.1", int(os.environ["LIKELENS_PORT"]), timeout=8)
try:
    connection.request("GET", "/health")
    response = connection.getresponse()
    print(response.read().decode())
except OSError as error:
    sys.exit(f"No answer: {error}")
sys.exit(0 if response.status == 200 else 1)
