"""The morning's report: what needs the person, how each job stands, and the timeline."""

from .page import Report

__all__ = ["Report"]
