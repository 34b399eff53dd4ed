"""Certificates for networks trained in a random subspace."""
