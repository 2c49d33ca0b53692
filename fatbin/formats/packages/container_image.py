"""Container images, from `docker save` or in OCI layout, as the files that a container would see.

An image is a set of files, which may lie in a folder or in any archive. So it is no row of the registry:
`with_images_opened` is put over the members of each, and replaces an image's parts with the files of its layers.
"""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from fatbin.errors import FormatError
from fatbin.formats.buffers import Window
from fatbin.formats.packages import tar_archive
from fatbin.formats.packages.member import Member, Unpacking, whole
from fatbin.formats.packages.tar_archive import TarEntry

#: Docker allows 127 layers in an image.
MAX_BLOBS = 512

#: A file of an OCI layout's store, which has no other use.
_BLOB = re.compile(r"(?:^|/)blobs/sha(?:256|512)/[0-9a-f]+$")
#: `docker save` and its imitators store layers under names of their own choice.
_MAY_BE_LAYER = re.compile(r"\.(?:tar(?:\.\w+)?|tgz)$")
_MOST_POSSIBLE_LAYERS = 256
_DOCKER_MANIFEST = "manifest.json"
_OCI_INDEX = "index.json"
_LARGEST_JSON = 4 << 20
_DEEPEST_INDEX = 4
_WHITEOUT = ".wh."
_OPAQUE_WHITEOUT = ".wh..wh..opq"


class _LayeredImage(NamedTuple):
    #: Its tag or platform, which tells it from others in the same file.
    label: str
    #: The names of the members that hold them, oldest first.
    layers: tuple[str, ...]


def with_images_opened(members: Iterable[Member], unpacking: Unpacking) -> Iterator[Member]:
    """An image's parts are known by name, and held back to the end, since its manifest may come after its layers."""
    blobs: dict[str, Window] = {}
    links: dict[str, str] = {}
    lists: dict[str, Any] = {}
    for member in members:
        is_blob = _BLOB.search(member.name) is not None
        may_be_layer = _MAY_BE_LAYER.search(member.name) is not None and len(blobs) < _MOST_POSSIBLE_LAYERS
        is_list = posixpath.basename(member.name) in (_DOCKER_MANIFEST, _OCI_INDEX)
        if not (is_blob or may_be_layer or is_list) or unpacking.excludes(member.name):
            yield member
            continue
        if is_blob:
            unpacking.budget.allow_for_image()
            if len(blobs) == MAX_BLOBS:
                raise FormatError(f"it has more than {MAX_BLOBS} layers and manifests of images, which is the limit")
        try:
            content = member.read(whole)
        except FormatError as error:
            yield Member.unreadable(member.name, error)
            continue
        if content is None:  # `docker save` stores a layer once, and links to it where it comes again.
            links[member.name] = member.link
        elif not is_list:
            blobs[member.name] = content
        elif _lists_images(document := _json(content)):
            lists[member.name] = document
        else:
            yield Member.holding(member.name, content)
    layers = blobs | {name: blobs[target] for name, target in links.items() if target in blobs}

    roots = sorted({posixpath.dirname(name) for name in lists})
    used: set[str] = set()
    for root in roots:
        unpacking.budget.allow_for_image()
        images = _images_under(root, lists, layers)
        for image in images:
            prefix = posixpath.join(root, f"{image.label}!" if len(images) > 1 else "")
            yield from _files_of(image, prefix, layers, unpacking)
            used.update(links.get(name, name) for name in image.layers)
    for name, content in blobs.items():
        is_left_over_in_a_store = _BLOB.sub("", name) in roots  # Such as a layer that no image uses any more.
        if name not in used and not is_left_over_in_a_store:
            yield Member.holding(name, content)


def _json(content: Window) -> Any:
    try:
        return json.loads(bytes(content.view)) if len(content.view) <= _LARGEST_JSON else None
    except (ValueError, RecursionError):
        return None


def _lists_images(document: Any) -> bool:
    if isinstance(document, list):
        return bool(document) and all(isinstance(item, dict) and "Layers" in item for item in document)
    return isinstance(document, dict) and "schemaVersion" in document and "manifests" in document


def _images_under(root: str, lists: Mapping[str, Any], blobs: Mapping[str, Window]) -> list[_LayeredImage]:
    """`docker save` writes both lists, and its own has only the images whose layers it saved."""
    docker = lists.get(posixpath.join(root, _DOCKER_MANIFEST))
    try:
        if isinstance(docker, list):
            images = [_docker_image(root, item) for item in docker]
        else:
            images = list(_oci_images(root, docker or lists[posixpath.join(root, _OCI_INDEX)], blobs))
    except (KeyError, TypeError, AttributeError, IndexError):
        raise FormatError("the container image has a manifest that is damaged") from None
    by_layers: dict[tuple[str, ...], _LayeredImage] = {}
    for image in images:
        by_layers.setdefault(image.layers, image)
    distinct = list(by_layers.values())
    if len({image.label for image in distinct}) < len(distinct):
        return [image._replace(label=f"{image.label}#{number}") for number, image in enumerate(distinct, 1)]
    return distinct


def _docker_image(root: str, item: Any) -> _LayeredImage:
    tags = item.get("RepoTags") or [""]
    return _LayeredImage(str(tags[0]), tuple(posixpath.normpath(posixpath.join(root, name)) for name in item["Layers"]))


def _oci_images(
    root: str, index: Any, blobs: Mapping[str, Window], label: str = "", depth: int = 0
) -> Iterator[_LayeredImage]:
    """An index may list platforms that were not saved, but it has to hold one. Attestations have no tar layers."""

    def blob_name(descriptor: Any) -> str:
        return posixpath.join(root, "blobs", descriptor["digest"].replace(":", "/"))

    saved = {blob_name(descriptor): descriptor for descriptor in index["manifests"] if blob_name(descriptor) in blobs}
    lacks_an_image = any("platform" not in item and blob_name(item) not in blobs for item in index["manifests"])
    if not saved or lacks_an_image:
        raise FormatError("the container image's index lists a manifest that is missing")
    if depth > _DEEPEST_INDEX:
        raise FormatError(f"the container image's indexes are nested more than {_DEEPEST_INDEX} deep")
    for name, descriptor in saved.items():
        manifest = _json(blobs[name])
        tag = descriptor.get("annotations", {}).get("org.opencontainers.image.ref.name", label)
        its_label = "-".join(filter(None, [tag, descriptor.get("platform", {}).get("architecture")]))
        if "manifests" in manifest:
            yield from _oci_images(root, manifest, blobs, its_label, depth + 1)
        elif layers := [blob_name(layer) for layer in manifest["layers"] if "json" not in layer.get("mediaType", "")]:
            yield _LayeredImage(its_label, tuple(layers))


def _files_of(image: _LayeredImage, prefix: str, blobs: Mapping[str, Window], unpacking: Unpacking) -> Iterator[Member]:
    """Layers are read newest first, so that a file that a later one replaces or deletes is never unpacked."""
    inside = replace(unpacking, excludes=lambda name: unpacking.excludes(prefix + name))
    sizes = {name: len(blobs[name].view) for name in image.layers if name in blobs}
    total = sum(sizes.values()) or 1
    passed = 0
    overlay = _Overlay()
    for name in reversed(image.layers):
        try:
            if name not in blobs:
                raise FormatError("the image's manifest lists this layer, and it is missing or excluded")
            for member in tar_archive.visible_members(blobs[name], inside, overlay.shows):
                yield member._replace(name=prefix + member.name, share=(passed + member.share * sizes[name]) / total)
        except FormatError as error:
            yield Member.unreadable(name, error)
        passed += sizes.get(name, 0)
        overlay.end_layer()


class _Overlay:
    """What the layers that have been read hide of those below them. A layer hides nothing of its own."""

    def __init__(self) -> None:
        #: Each name that hides a lower file of that name, and whether it also hides a lower folder's content.
        self._above: dict[str, bool] = {}
        self._this_layer: dict[str, bool] = {}

    def shows(self, entry: TarEntry) -> bool:
        name = entry.member.name
        folder, base = posixpath.split(name)
        if base == _OPAQUE_WHITEOUT:
            self._this_layer[folder] = True
        elif base.startswith(_WHITEOUT):
            self._this_layer[posixpath.join(folder, base.removeprefix(_WHITEOUT))] = True
        else:
            self._this_layer[name] = self._this_layer.get(name, False) or not entry.info.isdir()
            return not self._hides(name)
        return False

    def end_layer(self) -> None:
        for name, hides_content in self._this_layer.items():
            self._above[name] = self._above.get(name, False) or hides_content
        self._this_layer = {}

    def _hides(self, name: str) -> bool:
        if name in self._above:
            return True
        while name:
            name = posixpath.dirname(name)
            if self._above.get(name):
                return True
        return False
