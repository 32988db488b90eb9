"""``fpgaplugin serve``"""

import logging
import os
import sys

import click
from attrs import evolve

from fpgaplugin import logs, runtime
from fpgaplugin.cli import options, signals
from fpgaplugin.config import Api, Config, ConfigError, Sources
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


def _require_servable_here(config: Config) -> None:
    """Beyond `config check`. A file that would stop a restart must not become the last good one."""
    from fpgaplugin.daemon import require_servable

    require_servable(config)
    if config.kubeconfig and not os.access(config.kubeconfig, os.R_OK):
        raise ConfigError(f"kubeconfig: {config.kubeconfig}: cannot read it")
    if config.run_group and config.api is Api.HOST:
        from fpgaplugin.frontends.host.reception import group_id

        group_id(config.run_group)


def _slim_libraries() -> None:
    from google.protobuf.internal import api_implementation

    # We serve the metrics ourselves, and its servers and clients would take 3 MiB on every node.
    runtime.leave_out("prometheus_client.exposition")
    if api_implementation.Type() == "upb":  # it would load its pure Python twin too, for 1 MiB
        runtime.leave_out("google.protobuf.internal.python_message")


@click.command()
@options.settings(*options.EVERYTHING)
@click.option("--v", "verbosity", type=int, default=0, hidden=True)
def serve(sources: Sources, verbosity: int) -> None:
    """Offer this node's FPGAs to the kubelet, or with `--api host` to its users and to Slurm.

    SIGHUP reloads the config, rescans and registers again.
    """
    signals.exit_on_signals()
    if verbosity >= _KLOG_DEBUG and not sources.flags["log-level"]:
        sources = evolve(sources, flags={**sources.flags, "log-level": "debug"})
    # Late, so that --help and a mistyped flag need not wait for gRPC.
    with runtime.loading():
        _slim_libraries()
        from fpgaplugin.daemon import Daemon
        from fpgaplugin.frontends.kubelet.manager import StaleMountError
        from fpgaplugin.metrics.http import ListenError

    live = LiveConfig.remembering(sources, _require_servable_here)
    logs.configure(live.value.log_level, live.value.log_format)
    if live.problem:
        log.error("starting on the last good config, from the state folder: %s", live.problem)

    daemon = Daemon(live)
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
