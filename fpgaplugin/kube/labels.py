"""The labels that describe a node's cards. The chart's admission policy knows the same keys."""

import hashlib
import re
from collections import Counter

from fpgaplugin.cache import Reason, Snapshot

PREFIX = "fpgaplugin.io/"
_OURS = re.compile(re.escape(PREFIX) + r"(present|count|(vendor|model)(-count)?\..+)")
# A key has 63 characters after its prefix.
_LONGEST = 63 - len("vendor-count.")
_PLAIN = re.compile(r"[A-Za-z0-9]([A-Za-z0-9.-]| (?! ))*(?<=[A-Za-z0-9])")
_DIGEST = 12


def is_ours(key: str) -> bool:
    """Other keys under the prefix are left for operators to use."""
    return _OURS.fullmatch(key) is not None


def legal(text: str) -> str:
    """Make text fit to end a label's key, and keep different texts different.

    Plain text only has its spaces turned to underscores, and so never holds two in a row. Those
    set off the digest that any other text gets.
    """
    if len(text) <= _LONGEST and _PLAIN.fullmatch(text):
        return text.replace(" ", "_")
    stem = re.sub("[^A-Za-z0-9]+", "_", text).strip("_")[: _LONGEST - _DIGEST - 2].rstrip("_")
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:_DIGEST]
    return f"{stem or 'x'}__{digest}"


def labels_for(snapshot: Snapshot) -> dict[str, str]:
    """Cards count whatever their health. Ignored ones do not, nor do a card's virtual functions."""
    devices = snapshot.offer.devices()
    wanted = {d.card for d in devices if not (d.fault and d.fault.reason is Reason.IGNORED)}
    cards = [c for c in snapshot.inventory.values() if c.id in wanted and c.parent not in wanted]
    labels = {"present": "true", "count": str(len(cards))} if cards else {}
    for kind, texts in {
        "vendor": [card.vendor for card in cards],
        "model": [card.model for card in cards],
    }.items():
        for text, count in Counter(filter(None, texts)).items():
            labels[f"{kind}.{legal(text)}"] = "true"
            labels[f"{kind}-count.{legal(text)}"] = str(count)
    return {PREFIX + key: value for key, value in labels.items()}
