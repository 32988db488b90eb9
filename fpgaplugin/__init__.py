"""The FPGA device service for Kubernetes and Nomad clusters."""

__version__ = "0.2.0"
