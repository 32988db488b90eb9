"""A store of synthetic xclbins for simulated Alveos."""

from fpgaplugin.drivers.xrt.synthetic import xclbin
from fpgaplugin.sim.programming import CORRUPT
from tests.bitstreams.files import put

COMPRESS, SEARCH = "c0" * 16, "5e" * 16


def fill(store):
    put(store / "compress.xclbin", xclbin(COMPRESS, "deflate"))
    put(store / "search.xclbin", xclbin(SEARCH, "scan"))
    put(store / "foreign.xclbin", xclbin("f0" * 16, interfaces=["f1" * 16]))
    put(store / "broken.xclbin", xclbin("b0" * 16, body=CORRUPT))
    return store
