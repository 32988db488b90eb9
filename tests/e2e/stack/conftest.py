"""Fixtures for tests on a real kubelet and XRT's real drivers. `tests/e2e/run stack` boots both."""

import os

import pytest

from tests.e2e.stack.node import CARDS, Node, card_of, log_of


@pytest.fixture(scope="session")
def node():
    """The real daemon serves it, with its default paths and timings."""
    # These tests reset whatever is at the cards' PCI addresses.
    if not {"XRT_VM", "STACK_PODS"} <= os.environ.keys():
        pytest.exit("use `tests/e2e/run stack`, which gives these tests a machine of their own", 2)
    node = Node()
    try:
        node.serve()
        yield node
    finally:
        node.stop()


@pytest.fixture(scope="session")
def tenant(node):
    """A pod that has one of the two cards throughout."""
    return node.create_pod().wait()


@pytest.fixture(scope="session")
def taken(tenant):
    return card_of(tenant)


@pytest.fixture
def spare(node, tenant, taken):
    """The other card, well and free."""
    (card,) = (card for card in CARDS.values() if card is not taken)
    node.offers(card)
    yield card
    while node.pods[-1] is not tenant:
        node.pods.pop().delete()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and "STACK_PODS" in os.environ:
        for program in ("containerd", "kubelet", "fpgaplugin"):
            lines = log_of(program).read_text(errors="replace").splitlines()
            report.sections.append((program, "\n".join(line[:400] for line in lines[-40:])))
    return report
