"""Agents, and evaluating them: running, storing, summing up and comparing."""
