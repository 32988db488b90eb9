"""``fpgaplugin serve``"""

import logging
import sys

import click
from attrs import evolve

from fpgaplugin import logs
from fpgaplugin.cli import options, signals
from fpgaplugin.config import ConfigError, Sources
from fpgaplugin.config.live import LiveConfig
from fpgaplugin.state.lock import LockLost

log = logging.getLogger(__name__)

# The logging flags of Intel's plugin, accepted so that its manifests work unchanged.
_KLOG_SWITCHES = (
    "logtostderr",
    "alsologtostderr",
    "skip_headers",
    "skip_log_headers",
    "add_dir_header",
    "one_output",
)
_KLOG_VALUES = (
    "stderrthreshold",
    "vmodule",
    "log_dir",
    "log_backtrace_at",
    "log_file",
    "log_file_max_size",
)
# Where Kubernetes components begin to log for debugging.
_KLOG_DEBUG = 4


@click.command()
@options.settings(*options.EVERYTHING)
@click.option("--v", "verbosity", type=int, default=0, hidden=True)
def serve(sources: Sources, verbosity: int) -> None:
    """Offer this node's FPGAs to the kubelet.

    SIGHUP reloads the config, rescans and registers again.
    """
    signals.exit_on_signals()
    if verbosity >= _KLOG_DEBUG and not sources.flags["log-level"]:
        sources = evolve(sources, flags={**sources.flags, "log-level": "debug"})
    live = LiveConfig(sources)
    logs.configure(live.value.log_level, live.value.log_format)

    # Late, so that --help and a mistyped flag need not wait for gRPC.
    from fpgaplugin.daemon import Daemon
    from fpgaplugin.frontends.kubelet.manager import StaleMountError
    from fpgaplugin.metrics.http import ListenError

    open_engine = None
    if live.value.bitstream_dir:
        from fpgaplugin.sim.programming import engine_for

        open_engine = engine_for(live.value)
    daemon = Daemon(live, open_engine)
    try:
        signals.run_until_stopped(daemon.run, daemon.refresh)
    except ListenError as error:
        raise ConfigError(str(error)) from None
    except (LockLost, StaleMountError) as error:
        raise click.ClickException(str(error)) from None
    except ConfigError:
        raise
    except Exception:
        log.critical("stopping, because a core task has failed", exc_info=True)
        sys.exit(1)
    log.info("stopped")


serve.params += [
    click.Option([f"--{name}"], hidden=True, expose_value=False, is_flag=False, flag_value="true")
    for name in _KLOG_SWITCHES
] + [click.Option([f"--{name}"], hidden=True, expose_value=False) for name in _KLOG_VALUES]
