"""What an H200 on driver 580 did with hand-written containers. `image` makes or finds a marked image."""

import struct

from fatbin.formats.device.entry import EntryHeader
from fatbin.formats.device.packing import join_entries, with_spare, write_entry, write_group
from tests.support import raw_driver
from tests.support.making import container, relabelled


def outcome_of(cuda, images):
    names = [name for item in images for name in item.kernel_names]
    return lambda data: raw_driver.taken(cuda, data, names)


def with_slack(whole, slack):
    header = EntryHeader.read(whole)
    return header._replace(payload_size=header.payload_size + slack).pack() + whole[64:] + bytes(slack)


def check_loading_on_hopper(image):
    cuda = raw_driver.start()

    def take(*images, data=None, **options):
        images = [image(item) if isinstance(item, str) else item for item in images]
        return outcome_of(cuda, images)(container(*images, **options) if data is None else data)

    def bare(item):
        return take(item, data=item.read())

    sm_90, too_new, broken = image("sm_90"), image("compute_90", isa="9.1"), image("compute_90", body="nonsense;")
    for version in ("11.8", "12.9", "13.5"):
        assert bare(image("sm_90", cuda=version)) == "mark_sm_90"
    assert bare(image("sm_90a")) == "mark_sm_90a"
    for isa in ("3.1", "4.2", "6.0", "7.4"):
        assert bare(image("compute_35", isa=isa)) == "mark_compute_35"
    for codec in ("none", "lz4", "zstd"):
        five = ("sm_35", "sm_70", "sm_80", "compute_35", "compute_80")
        assert take(*five, compress=codec) == take(*five, compress=codec, manifest=True) == "mark_compute_80"
        spare = [
            with_spare(write_entry(image("sm_80"), codec), bytes(2 << 20)),
            with_spare(write_entry(sm_90, codec), bytes(4096)),
        ]
        assert take(sm_90, data=join_entries(spare)) == "mark_sm_90"
        assert take(sm_90, data=join_entries([with_slack(write_entry(sm_90, codec), 65536)])) == "mark_sm_90"

    unknown = struct.pack("<H", 0x4000) + write_entry(sm_90, "none")[2:]
    assert take(sm_90, data=container(sm_90) + b"trailing") == "mark_sm_90"
    assert (
        take("compute_80", data=join_entries([unknown, write_entry(image("compute_80"), "none")])) == "mark_compute_80"
    )
    group = write_group([sm_90, image("compute_90")])
    assert take(sm_90, data=join_entries([group])) == 209
    assert take("compute_80", data=join_entries([group, write_entry(image("compute_80"), "lz4")])) == "mark_compute_80"

    assert bare(image("sm_80")) == bare(image("sm_35")) == take("sm_80") == take("compute_100") == take() == 209
    assert bare(image("compute_100")) == bare(broken) == 218
    assert bare(too_new) == take(too_new) == 222
    assert take(relabelled(image("sm_80"), "sm_90"), "compute_80") == 300
    assert (take(too_new, "compute_80"), take(broken, "compute_80")) == (222, 218)

    for pair in (("sm_90", "sm_90a"), ("compute_90", "compute_90a"), ("compute_90a", "sm_90")):
        assert take(*pair) == take(*reversed(pair)) == f"mark_{pair[1]}"
    assert take("compute_35", "compute_80", "compute_75") == "mark_compute_80"
    assert take("sm_90", image("sm_90", "second")) == "mark_sm_90"
    assert take("compute_80", image("compute_80", "second")) == "mark_compute_80"


def check_forced_jit(image):
    cubin, text = image("sm_90"), image("compute_80")
    take = outcome_of(raw_driver.start(), [cubin, text])
    assert (take(container(cubin, text)), take(container(cubin)), take(cubin.read())) == (
        "mark_compute_80",
        209,
        "mark_sm_90",
    )
