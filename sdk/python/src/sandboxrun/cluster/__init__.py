"""Reaches the platform through the Kubernetes API server, with the caller's own kubeconfig and AWS credentials."""
