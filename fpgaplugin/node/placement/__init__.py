"""How close cards are to each other, and which of them to hand out together."""
