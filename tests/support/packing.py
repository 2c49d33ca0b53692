"""Small host files, packages and container images for tests."""

import hashlib
import io
import json
import tarfile
import tempfile
import zipfile
from pathlib import Path

import zstandard

from tests.support.making import container, image
from tests.support.peers import run


def unit(targets, kernel="k", **options):
    """A container as one source file gives it: the same kernel for each target."""
    return container(*(image(target, kernel, **options) for target in targets.split()))


def host_object(path, fatbins=(), data=(), assembler="as"):
    """An object with `fatbins` registered as nvcc registers them, and with `data` among its constants."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = ['.section .note.GNU-stack,""']
    parts = []
    for number, content in enumerate((*fatbins, *data)):
        parts.append(path.with_name(f"{path.name}.{number}"))
        parts[-1].write_bytes(content)
        if number < len(fatbins):
            lines += ['.section .nv_fatbin,"a"', ".balign 8", f'part{number}: .incbin "{parts[-1]}"']
            lines += ['.section .nvFatBinSegment,"aw"', ".balign 8", ".long 0x466243b1,1", f".quad part{number},0"]
        else:
            lines += [".section .rodata", f'.incbin "{parts[-1]}"']
    run(assembler, "-o", path, input="\n".join(lines) + "\n")
    for part in parts:
        part.unlink()
    return path


def library(path, *fatbins, data=(), soname=None, needs=None, prefix=""):
    """A shared library. `needs` is the soname of another that it loads, and `prefix` that of a cross toolchain."""
    path = Path(path)
    inputs = [host_object(f"{path}.o", fatbins, data, f"{prefix}as")]
    if needs:
        inputs.append(library(f"{path}.needed", soname=needs, prefix=prefix))
    run(f"{prefix}ld", "-shared", "--build-id", *(["-soname", soname] if soname else []), *inputs, "-o", path)
    for file in inputs:
        file.unlink()
    return path


def lib(*fatbins, **options):
    """The bytes of a shared library."""
    with tempfile.TemporaryDirectory() as folder:
        return library(f"{folder}/lib.so", *fatbins, **options).read_bytes()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def distribution_files(name, version, files, requires=()):
    folder = f"{name.replace('-', '_')}-{version}.dist-info"
    headers = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {line}" for line in requires)]
    files = {**files, f"{folder}/METADATA": "\n".join(["Metadata-Version: 2.1", *headers, ""]).encode()}
    return {**files, f"{folder}/RECORD": "".join(f"{file},,\n" for file in (*files, f"{folder}/RECORD")).encode()}


def wheel(name, files, version="1.0"):
    path = Path(f"{name.replace('-', '_')}-{version}-py3-none-any.whl")
    path.write_bytes(zipped(distribution_files(name, version, files)))
    return path


def write_files(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return Path(folder)


def tarred(files, codec=""):
    """A file's content is its bytes; None for a folder; or ("hard", name) or ("soft", name) for a link."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w" if codec in ("", "zst") else f"w:{codec}") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            if content is None:
                info.type = tarfile.DIRTYPE
            elif isinstance(content, tuple):
                info.type = tarfile.LNKTYPE if content[0] == "hard" else tarfile.SYMTYPE
                info.linkname = content[1]
            else:
                info.size = len(content)
            archive.addfile(info, io.BytesIO(content) if info.size else None)
    return zstandard.compress(file.getvalue()) if codec == "zst" else file.getvalue()


def conda(files, name="k"):
    index = json.dumps({"name": name, "version": "1.0"}).encode()
    parts = {
        f"pkg-{name}.tar.zst": tarred(files, "zst"),
        f"info-{name}.tar.zst": tarred({"info/index.json": index}, "zst"),
    }
    return zipped({"metadata.json": b"{}", **parts}, zipfile.ZIP_STORED)


def deb(files, name="k", codec="xz"):
    control = tarred({"./control": f"Package: {name}\nVersion: 1.0\n".encode()}, "gz")
    parts = {
        "debian-binary": b"2.0\n",
        "control.tar.gz": control,
        f"data.tar.{codec}".rstrip("."): tarred(files, codec),
    }
    members = (
        b"%-48s%-10d`\n%s" % (part.encode(), len(data), data) + b"\n" * (len(data) % 2) for part, data in parts.items()
    )
    return b"!<arch>\n" + b"".join(members)


def oci_files(*images):
    """The files of an OCI layout. Each image is a list of layers, and its tag is its number."""
    files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}

    def add(content, kind):
        digest = hashlib.sha256(content).hexdigest()
        files[f"blobs/sha256/{digest}"] = content
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": f"sha256:{digest}", "size": len(content)}

    manifests = []
    for number, layers in enumerate(images):
        described = [add(layer, "layer.v1.tar") for layer in layers]
        root = {"type": "layers", "diff_ids": [layer["digest"] for layer in described]}
        config = add(json.dumps({"os": "linux", "architecture": "amd64", "rootfs": root}).encode(), "config.v1+json")
        manifest = add(
            json.dumps({"schemaVersion": 2, "config": config, "layers": described}).encode(), "manifest.v1+json"
        )
        manifests.append({**manifest, "annotations": {"org.opencontainers.image.ref.name": str(number)}})
    return {**files, "index.json": json.dumps({"schemaVersion": 2, "manifests": manifests}).encode()}


def docker_files(layers):
    """As `docker save` wrote an image before version 25."""
    files = {f"{number:064x}/layer.tar": layer for number, layer in enumerate(layers)}
    return {**files, "manifest.json": json.dumps([{"RepoTags": ["k:1"], "Layers": list(files)}]).encode()}
