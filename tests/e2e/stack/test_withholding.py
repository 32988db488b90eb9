"""While one pod has one card, a second pod gets the other only when it is well and free.

With no scheduler to hold a pod back, the kubelet refuses it for good. So each try is a new pod, as
a controller would make.
"""

import re

from tests.e2e.stack.kubelet import eventually
from tests.e2e.stack.node import nodes_of

# The kubelet's refusal, or the daemon's if the kubelet has not had the news yet.
NONE_FREE = "devices unavailable .* Available: 0|cannot allocate 0000:"


def assert_refused(pod):
    assert re.search(NONE_FREE, pod.refusal() or "it was admitted")


def assert_gets(pod, card):
    assert nodes_of(pod.wait()) == [card.render_node]


def test_a_card_is_withheld_until_the_processes_of_its_deleted_pod_have_ended(node, spare):
    holder = node.create_pod(lingers=True).wait()
    container = holder.identity
    try:
        assert_refused(node.create_pod())

        # From here on the kubelet takes the card for free, and only the daemon knows better.
        holder.delete()
        assert_refused(node.create_pod())
        node.withholds(spare, "held")
        assert_refused(node.create_pod())
    finally:
        holder.kill(container)

    node.offers(spare)
    assert_gets(node.create_pod(), spare)


def test_a_hot_card_is_withheld_until_it_has_cooled(node, spare):
    spare.set(temperature=95)  # XRT would shut it down at 97
    try:
        node.withholds(spare, "overheated")
        assert_refused(node.create_pod())
    finally:
        spare.set(temperature=45)

    node.offers(spare)
    assert_gets(node.create_pod(), spare)


def first_to_be_admitted(node):
    """Create pods, one after another, until the kubelet admits one."""

    def admitted():
        pod = node.create_pod()
        if pod.refusal() is None:
            return pod
        pod.delete()
        return None

    return eventually(admitted)


def test_a_card_that_is_held_halfway_through_a_reset_is_withheld(node, spare):
    greetings = spare.greetings()
    spare.shutdown(1)
    try:
        eventually(spare.is_shut_down)
        node.withholds(spare, "offline")
        assert_refused(node.create_pod())
    finally:
        spare.shutdown(0)

    pod = first_to_be_admitted(node)
    assert spare.greetings() > greetings
    assert_gets(pod, spare)


def test_pods_that_keep_arriving_during_a_reset_get_the_card_only_after_it(node, spare):
    greetings, resets = spare.greetings(), spare.set()["resets"]
    spare.reset()
    eventually(lambda: spare.id not in node.kubelet.healthy())

    pod = first_to_be_admitted(node)
    assert spare.greetings() > greetings
    assert spare.set()["resets"] == resets + 1
    assert_gets(pod, spare)
