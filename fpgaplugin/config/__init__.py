"""Flags, variables and the config file become one frozen value."""

from fpgaplugin.config.settings import Api, Config, FunctionRule, Publication
from fpgaplugin.config.sources import Sources
from fpgaplugin.config.values import ConfigError

__all__ = ["Api", "Config", "ConfigError", "FunctionRule", "Publication", "Sources"]
