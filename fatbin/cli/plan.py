"""`fatbin plan`."""

from __future__ import annotations

import click

from fatbin.api import plan
from fatbin.audit.plan import SPELLINGS
from fatbin.cli import output
from fatbin.cli.flags import gpu_options, json_option


@click.command("plan", short_help="Find the smallest target list for a fleet.")
@gpu_options
@click.option(
    "--format", type=click.Choice(SPELLINGS), default="fatbin", help="Whose spelling to use.  [default: fatbin]"
)
@json_option
def command(gpus: tuple[str, ...], fleet: tuple[str, ...], driver: str | None, format: str, as_json: bool) -> None:
    """Print the smallest list of targets that serves every GPU natively, with PTX for those to come.

    The list alone goes to standard output, and the toolkits that it needs to standard error.

    \b
    Example:
      fatbin build saxpy.cu --arch "$(fatbin plan --gpu v100,a100,rtx4090)"
      export TORCH_CUDA_ARCH_LIST="$(fatbin plan --fleet nodes.csv --format torch)"
    """
    found = plan(gpus, fleet=fleet, driver=driver)
    spelled = found.spell(format)
    if as_json:
        toolkits = [
            {"oldest": str(need.oldest), "newest": str(need.newest), "targets": list(map(str, need.targets))}
            for need in found.toolkits
        ]
        output.say_json({"targets": list(map(str, found.targets)), "spelled": spelled, "toolkits": toolkits})
        return
    output.say(spelled)
    for need in found.toolkits:
        versions = f"{need.oldest} to {need.newest}" if need.oldest < need.newest else str(need.newest)
        output.note(f"CUDA {versions} builds {', '.join(map(str, need.targets))} for these drivers.")
    if len(found.toolkits) > 1 and format != "fatbin":
        output.note("No one toolkit builds them all. Use fatbin build, or join the results with fatbin pack.", "note")
