"""Fine-tuning, which needs torch and runs in a worker process. The server imports only `task`."""
