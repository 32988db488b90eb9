"""``fpgaplugin pre-delete``"""

import asyncio

import click

from fpgaplugin.cli import options
from fpgaplugin.config import Sources


@click.command("pre-delete")
@click.argument("daemon_sets", metavar="DAEMONSET...", nargs=-1, required=True)
@click.option("--namespace", required=True, help="Where the DaemonSets are.")
@click.option("--claims", is_flag=True, help="Refuse while any pod has a claim on an FPGA.")
@options.settings("kubeconfig")
def pre_delete(sources: Sources, daemon_sets: list[str], namespace: str, claims: bool) -> None:
    """Delete the daemons and their node labels. `helm uninstall` runs this."""
    from fpgaplugin.kube.api import ApiClient, ApiError
    from fpgaplugin.kube.uninstall import ClaimsInUse, Uninstaller

    async def uninstall() -> None:
        async with ApiClient(sources.load()) as api:
            await Uninstaller(api, namespace, daemon_sets, click.echo).run(claims=claims)

    with options.failing_on(ApiError, ClaimsInUse):
        asyncio.run(uninstall())
