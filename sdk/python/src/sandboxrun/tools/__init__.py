"""Answers the calls that a run's code makes to its agent's tools."""
