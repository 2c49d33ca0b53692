"""`fatbin inspect`."""

from __future__ import annotations

import click

from fatbin.cli import output
from fatbin.cli.build import summarise
from fatbin.cli.options import json_option
from fatbin.formats.bundle import Bundle


@click.command("inspect", short_help="Show the images in a bundle.")
@click.argument("path", type=click.Path())
@json_option
def command(path: str, as_json: bool) -> None:
    """Show the images in a bundle."""
    bundle = Bundle.open(path)
    if not as_json:
        summarise(bundle, path)
        return
    images = [
        {
            "kind": image.kind,
            "target": str(image.target),
            **({"ptx_isa": str(image.ptx_isa)} if image.ptx_isa else {}),
            "size": image.size,
            "stored_size": image.stored_size,
            "compression": image.compression,
        }
        for image in bundle.images
    ]
    output.say_json({"containers": [{"path": path, "offset": 0, "images": images}]})
