"""The virtual driver under clients that we did not write: cuda-python, cuda.core and LLVM's OpenMP plugin."""

import ctypes
import sys

import numpy as np
import pytest
from cuda.bindings import driver as cu

import dispatch
from fatbin.formats.device import ptx
from tests.support import raw_driver
from tests.support.making import ROOT, assorted, cli, saxpy
from tests.support.openmp import ON_THE_DEVICE, run_openmp
from tests.support.virtual import in_child

MIB = 1 << 20


def ok(result):
    assert result[0] == 0, result[0]
    return result[1] if len(result) == 2 else result[1:]


def launch(function, *arguments, stream=0, shared=0, grid=1, block=1):
    types = [ctypes.c_void_p if index == 0 else ctypes.c_int for index in range(len(arguments))]
    return cu.cuLaunchKernel(
        function, grid, 1, 1, block, 1, 1, shared, stream, (tuple(map(int, arguments)), tuple(types)), 0
    )


def kernel(name, data=None):
    raw_driver.start()
    return ok(cu.cuModuleGetFunction(ok(cu.cuModuleLoadData(bytes(data or assorted()))), name.encode()))


def managed():
    address = int(ok(cu.cuMemAllocManaged(4, 1)))
    return address, ctypes.c_int.from_address(address)


@pytest.mark.vgpu("a100")
def test_a_non_blocking_stream_is_put_off_until_something_waits():
    fill, (address, cell) = kernel("fill"), managed()
    first, second, event = ok(cu.cuStreamCreate(1)), ok(cu.cuStreamCreate(1)), ok(cu.cuEventCreate(0))
    ok(launch(fill, address, 1, stream=first))
    ok(cu.cuEventRecord(event, first))
    ok(launch(fill, address, 2, stream=first))
    ok(cu.cuStreamSynchronize(0))
    ok(cu.cuStreamSynchronize(second))
    assert (cell.value, cu.cuEventQuery(event)[0]) == (0, 600)
    ok(cu.cuStreamWaitEvent(second, event, 0))
    ok(cu.cuStreamSynchronize(second))
    assert cell.value == 1
    ok(cu.cuStreamDestroy(first))
    ok(cu.cuCtxSynchronize())
    assert cell.value == 2


@pytest.mark.vgpu("a100")
def test_pinned_memory_is_read_late_and_pageable_memory_at_once():
    raw_driver.start()
    stream, device, pinned = ok(cu.cuStreamCreate(1)), int(ok(cu.cuMemAlloc(8))), ok(cu.cuMemAllocHost(4))
    pageable = np.int32([1])
    ok(cu.cuMemcpyHtoDAsync(device, pageable.ctypes.data, 4, stream))
    ok(cu.cuMemcpyHtoDAsync(device + 4, pinned, 4, stream))
    pageable[0] = ctypes.c_int.from_address(pinned).value = 9
    back = np.zeros(2, np.int32)
    ok(cu.cuMemcpyDtoHAsync(back, device, 8, stream))
    assert back.tolist() == [1, 9]
    assert cu.cuMemcpyDtoH(back, device + 4, 8)[0] == cu.cuMemFree(device + 4)[0] == 1


@pytest.mark.vgpu
@pytest.mark.parametrize(("gpu", "most"), [("p100", 48), ("v100", 96), ("t4", 64), ("a100", 163), ("h100", 227)])
def test_launch_limits(gpu, most):
    fill, (address, _) = kernel("fill"), managed()
    attribute = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    assert launch(fill, address, 0, shared=49153)[0] == launch(fill, address, 0, block=1025)[0] == 1
    assert cu.cuFuncSetAttribute(fill, attribute, (most << 10) + 1)[0] == 1
    ok(cu.cuFuncSetAttribute(fill, attribute, most << 10))
    ok(launch(fill, address, 0, shared=most << 10))


@pytest.mark.vgpu("a100")
def test_reserving_and_mapping_follow_the_real_rules():
    raw_driver.start()
    properties, access = cu.CUmemAllocationProp(), cu.CUmemAccessDesc()
    properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = access.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    base = 0x4000000000
    assert int(ok(cu.cuMemAddressReserve(8 << 30, 0, base, 0))) == base
    assert int(ok(cu.cuMemAddressReserve(2 * MIB, 0, base, 0))) != base
    assert cu.cuMemCreate(MIB, properties, 0)[0] == 1
    handle = ok(cu.cuMemCreate(2 * MIB, properties, 0))
    assert (
        cu.cuMemMap(base + MIB, 2 * MIB, 0, handle, 0)[0] == cu.cuMemMap(base - 2 * MIB, 2 * MIB, 0, handle, 0)[0] == 1
    )
    ok(cu.cuMemMap(base, 2 * MIB, 0, handle, 0))
    assert cu.cuMemMap(base, 2 * MIB, 0, handle, 0)[0] == cu.cuMemsetD8(base, 1, 8)[0] == 1
    ok(cu.cuMemSetAccess(base, 2 * MIB, [access], 1))
    ok(cu.cuMemRelease(handle))
    ok(cu.cuMemsetD8(base, 1, 8))
    assert cu.cuMemAddressFree(base, 8 << 30)[0] == 1
    ok(cu.cuMemUnmap(base, 2 * MIB))
    ok(cu.cuMemAddressFree(base, 8 << 30))


@pytest.mark.vgpu("a100")
def test_linking_two_modules():
    head = ".version 7.0\n.target sm_80\n.address_size 64\n"
    caller = """.extern .func (.param .b32 r) answer(); .global .u32 own = 2;
        .visible .entry k(.param .u64 out) { .reg .b32 a, b; .reg .b64 p; call (a), answer; ld.global.u32 b, [own];
        add.u32 a, a, b; ld.param.u64 p, [out]; st.u32 [p], a; }"""
    callee = """.global .u32 own = 40; .visible .func (.param .b32 r) answer() { .reg .b32 a;
        ld.global.u32 a, [own]; st.param.b32 [r], a; }"""
    raw_driver.start()
    state = ok(cu.cuLinkCreate(0, [], []))
    for text in (caller, callee):
        data = (head + text).encode() + b"\0"
        ok(cu.cuLinkAddData(state, cu.CUjitInputType.CU_JIT_INPUT_PTX, data, len(data), b"", 0, [], []))
    cubin = ctypes.string_at(*ok(cu.cuLinkComplete(state)))
    address, cell = managed()
    ok(launch(kernel("k", cubin), address))
    assert cell.value == 42


@pytest.mark.vgpu("t4,a100,h100", env={"CUDA_VISIBLE_DEVICES": "2,0,7,1"})
def test_visible_devices():
    assert [device.gpu.name for device in dispatch.devices()] == ["H100", "Tesla T4"]


def target_that_ran(bundle):
    out = dispatch.zeros(1, np.int32)
    dispatch.load(bundle).kernel("which_target").launch(out, grid=1, block=1)
    return out.to_host()[0]


def target_by_the_drivers_loader(bundle):
    function, (address, cell) = kernel("which_target", bundle), managed()
    ok(launch(function, address))
    return cell.value


def test_a_cubin_runs_through_the_nearest_ptx_of_its_container(here):
    default, every = assorted("sm_35,sm_70,sm_80"), assorted("sm_35,sm_70,sm_80", ptx="all")
    default.save("default")
    every.save("every")
    saxpy().save("unrelated")
    (here / "bare").write_bytes(every.images[4].read())
    assert in_child(target_by_the_drivers_loader, default, gpus="v100") == 350
    assert in_child(target_that_ran, default, gpus="v100", bundles=["unrelated", "default"]) == 350
    assert in_child(target_that_ran, every, gpus="v100", bundles=["every"]) == 700
    assert in_child(target_that_ran, default, gpus="v100", bundles=["bare"]) == 700
    with pytest.raises(pytest.fail.Exception, match=r"does not execute machine code.*--bundle FILE"):
        in_child(target_that_ran, default, gpus="v100", bundles=["unrelated"])


@pytest.mark.vgpu("a100")
def test_cuda_core_launches_from_our_bundle():
    from cuda import core

    device = core.Device(0)
    device.set_current()
    stream, host = device.create_stream(), core.LegacyPinnedMemoryResource().allocate(4096)
    values = np.from_dlpack(host).view(np.float32)
    values[:] = np.arange(1024)
    x = device.allocate(4096, stream=stream)
    x.copy_from(host, stream=stream)
    saxpy_kernel = core.ObjectCode.from_fatbin(bytes(saxpy())).get_kernel("saxpy")
    core.launch(stream, core.LaunchConfig(grid=4, block=256), saxpy_kernel, np.int32(1024), np.float32(2), x, x)
    x.copy_to(host, stream=stream)
    stream.sync()
    assert values.tolist() == list(range(0, 3072, 3))


@pytest.mark.parametrize("gpu", ["t4", "a40@535"])
def test_llvms_plugin_runs_an_openmp_program(gpu, openmp_program):
    kept = [
        flag
        for path in openmp_program.parent.glob("*.s")
        if ptx.is_ptx(path.read_bytes())
        for flag in ("--bundle", path)
    ]
    assert run_openmp(gpu, openmp_program, *kept).stdout == ON_THE_DEVICE


def test_the_demo_on_one_core(here):
    saxpy().save("b")
    flags = ["--gpu", "k40@470", "--bundle", "b", "--threads", 1]
    assert "ran sm_35, and all" in cli("vgpu", *flags, "--", sys.executable, ROOT / "examples/saxpy.py", "b").stdout
