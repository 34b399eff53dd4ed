"""Inequalities on plain numbers."""
