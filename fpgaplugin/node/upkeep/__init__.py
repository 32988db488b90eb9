"""Cleaning between tenants, and recovery of failed cards. docs/cleaning.md is the guide.

Two things always hold:

- No tenant starts on a port that is dirty from another. A port is marked on disk before a tenant
  has it, and one with no mark counts as dirty, so a kill at any point errs towards cleaning.
- Nothing is done under a holder. The leases are weighed again just before each step, and the
  driver is asked whether any process has the card open.
"""
