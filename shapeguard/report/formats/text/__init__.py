"""Plain text. By default it fits one screen however large the network is, and `verbose` leaves nothing out."""

from shapeguard.report.formats.text.changes import bisect, diff, fuzz, record, upgrade
from shapeguard.report.formats.text.fixes import fix
from shapeguard.report.formats.text.layers import check, show
from shapeguard.report.formats.text.setup import init

__all__ = ["bisect", "check", "diff", "fix", "fuzz", "init", "record", "show", "upgrade"]
