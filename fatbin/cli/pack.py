"""`fatbin pack`."""

from __future__ import annotations

import click

from fatbin.bundling.pack import CONTAINER_FORMATS, pack
from fatbin.cli import output
from fatbin.cli.flags import compress_option, dash_is_stdout, manifest_option, output_option
from fatbin.targets.judgement import label


@click.command("pack", short_help="Join cubins, PTX and bundles into one.")
@click.argument("paths", nargs=-1, required=True, metavar="IMAGE_OR_BUNDLE...", type=click.Path())
@output_option(
    required=True,
    type=click.Path(dir_okay=False),
    callback=dash_is_stdout,
    help="The file to write; - is standard output.",
)
@compress_option
@manifest_option
@click.option(
    "--format", type=click.Choice(CONTAINER_FORMATS), default="fatbin", help="The container.  [default: fatbin]"
)
@click.pass_context
def command(ctx: click.Context, paths: tuple[str, ...], out: str, compress: str, manifest: bool, format: str) -> None:
    """Join the images of one module, from any compilers, into one bundle.

    \b
    Example:
      fatbin pack kepler.cubin volta.cubin rest.fatbin -o all.fatbin
    """
    chosen = ctx.get_parameter_source("compress") is not click.core.ParameterSource.DEFAULT
    with output.showing_warnings():
        bundle = pack(paths, compress=compress if chosen else None, manifest=manifest, format=format)
    bundle.save(out)
    with output.reporting_on(out):
        output.say(f"{out}: {', '.join(map(label, bundle.images))}")
    if any(image.grouped for image in bundle.images):
        output.note("A solid bundle needs our loader: the driver's own ignores groups.", "note")
