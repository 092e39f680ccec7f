"""Writing a run to a file and reading it back, for the report and for replay."""

from .recorder import Recorder, read_recording

__all__ = ["Recorder", "read_recording"]
