"""Intel's cards, and other makers' that follow its Device Feature List, under either driver."""

from fpgaplugin.drivers.intel.dfl import Dfl
from fpgaplugin.drivers.intel.opae import Opae

DRIVERS = (Opae(), Dfl())
