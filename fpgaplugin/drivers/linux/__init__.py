"""What Linux shows of any card, whoever made it."""
