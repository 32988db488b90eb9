from pathlib import Path

from manual import commands, metrics, reasons, settings

FOLDER = Path(__file__).parents[1] / "docs/reference"
PAGES = {
    "commands.md": commands.render,
    "settings.md": settings.render,
    "reasons.md": reasons.render,
    "metrics.md": metrics.render,
}
