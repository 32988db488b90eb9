"""The Kubernetes device plugin front end: one server per resource, over one cache."""
