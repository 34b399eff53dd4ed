"""Capacity measures."""
