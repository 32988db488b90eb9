"""What XRT's own tool can do with a grant, in a restricted pod."""

import pytest

from tests.e2e.chart import CommandError
from tests.e2e.stack.kubelet import eventually
from tests.e2e.stack.node import FILES, examine, nodes_of, xrt_smi
from tests.e2e.xrt import xclbins


def assert_loads_an_xclbin(pod, card, other):
    image = xclbins.build(FILES / f"{pod.name}.xclbin")
    loads = other.set()["programmed"]
    xrt_smi(pod, "program", "--device", card.id, "--user", image.path)
    assert card.set()["payload_sha256"] == image.digest
    assert other.set()["programmed"] == loads


def test_a_non_root_pod_sees_only_its_own_card(tenant, taken, spare):
    assert tenant.exec("id", "-u") == "1000\n"
    assert nodes_of(tenant) == [taken.render_node]
    assert examine(tenant) == [taken.id]


def test_it_loads_an_xclbin_on_its_own_card_and_on_no_other(tenant, taken, spare):
    image = xclbins.build(FILES / "elsewhere.xclbin")
    with pytest.raises(CommandError, match=f"{spare.id}.* not found"):
        xrt_smi(tenant, "program", "--device", spare.id, "--user", image.path)

    assert_loads_an_xclbin(tenant, taken, spare)


def test_restarted_containers_follow_their_cards_through_a_swap_of_render_numbers(
    node, tenant, taken, spare
):
    neighbour = node.create_pod().wait()
    assert nodes_of(neighbour) == [spare.render_node]
    pods = {taken: tenant, spare: neighbour}
    low, high = sorted(pods, key=lambda card: card.render_node)
    before = low.render_node, high.render_node

    # A card that returns takes the lowest free number, so one is held in its reset meanwhile.
    low.shutdown(1)
    eventually(low.is_shut_down)
    greetings = high.greetings()
    high.reset()
    eventually(lambda: high.greetings() > greetings)
    eventually(node.kubelet.healthy, {high.id})
    assert high.render_node == before[0]

    # Its old node is its neighbour's card, and it has no new one yet.
    pods[low].kill()
    eventually(lambda: pods[low].waiting().get("reason"), "CreateContainerError")

    low.shutdown(0)
    eventually(node.kubelet.healthy, {low.id, high.id})
    assert (high.render_node, low.render_node) == before

    pods[high].kill()
    for card, pod in pods.items():
        assert nodes_of(pod.wait(restarts=1)) == [card.render_node]
        assert examine(pod) == [card.id]
    assert_loads_an_xclbin(tenant, taken, spare)
