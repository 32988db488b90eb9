"""What is valid in a config, and yet cannot do what it was written for on any node."""

from collections.abc import Iterator

from fpgaplugin.cache.selection import why_never_fits
from fpgaplugin.config.cleaning import Level
from fpgaplugin.config.settings import Config


def warnings_about(config: Config) -> Iterator[str]:
    for name in dict.fromkeys(alias.name for alias in config.aliases):
        if why := why_never_fits(name, config.policy):
            yield f"the alias {name} can name no device: {why}"
    if config.require_alias and not config.aliases:
        yield "require-alias is on and there are no aliases, so no device is offered"
    if config.clean is not Level.NONE and config.bitstream_dir is None:
        for blank in filter(None, (rule.blank for rule in config.cleaning)):
            yield f"the blank image {blank} needs bitstream-dir; without it, its cards stay dirty"
