"""Exact answers from the tables: routes, Q*, and values under a time limit."""
