"""Whoever a card is made ready for, and what they are told of it."""

from attrs import frozen


@frozen(order=True)
class PodName:
    namespace: str
    name: str
    #: Empty if it is not known.
    uid: str = ""


@frozen(kw_only=True)
class Tenant:
    """A pod, a claim or a task. Its containers and their restarts are all the same tenant."""

    #: Empty where it is not known.
    uid: str = ""
    namespace: str = ""
    name: str = ""
    #: Whether one of its containers is known to have run on the device already.
    has_begun: bool = False
    #: Whether it is starting afresh, so that it keeps no build that it was given before.
    is_new: bool = False
    #: Those that hear of what was done for it.
    pods: tuple[PodName, ...] = ()


@frozen(kw_only=True)
class Notice:
    """Becomes an Event on each of the pods."""

    pods: tuple[PodName, ...]
    reason: str
    message: str
    is_warning: bool = False
