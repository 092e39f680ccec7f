"""The parts behind `timeline.py` and `replay.py`."""
