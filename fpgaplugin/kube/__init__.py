"""The Kubernetes API server: the client, and what is read and published through it."""
