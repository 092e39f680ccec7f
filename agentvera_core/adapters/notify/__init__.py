"""Alerts for a person: on this computer's desktop, and on Telegram."""

from .desktop import DesktopNotifier
from .telegram import TelegramNotifier

__all__ = ["DesktopNotifier", "TelegramNotifier"]
