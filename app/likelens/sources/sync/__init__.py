"""A sync takes a snapshot of a source, makes a plan from it, and applies that plan.

The command, the client, server jobs, the web page, `--watch` and Ray all run `syncing.Sync`.
"""
