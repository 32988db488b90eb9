from fpgaplugin.sim import INTERFACE, NLB0, NLB3

#: Resource names under the default naming.
AF0, AF3, REGION = (f"intel.com/fpga-{id_}" for id_ in (NLB0, NLB3, INTERFACE))
