"""What a kernel and its device allow of a launch, and why the driver refused one. The context is current throughout.

A kernel that syncs its grid traps unless the launch is cooperative, and a trap ends the context for every library in
the process. So that is checked beforehand. What the driver refuses harmlessly is only explained.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from dispatch.errors import ArgumentError, DriverError
from dispatch.launch_config import LaunchConfig
from dispatch.loaded_module import LoadedModule
from fatbin.formats.device.launch_needs import LaunchNeeds, Reached
from fatbin.support.log import log
from fatbin.targets.status import Status
from fatbin.targets.target import Version

#: Attributes of a function.
_MAX_THREADS = 0
_STATIC_SHARED = 1
_DYNAMIC_SHARED_LIMIT = 8
_CLUSTER_MUST_BE_SET = 10
_REQUIRED_CLUSTER = (11, 12, 13)
_LARGE_CLUSTERS_ALLOWED = 14
#: Attributes of a device.
_MULTIPROCESSORS = 16
_HAS_COOPERATIVE_LAUNCH = 95
_SHARED_OPT_IN = 97

_FIRST_WITH_CLUSTERS = Version(9, 0)
_PORTABLE_CLUSTER_SIZE = 8
_ONE_BLOCK = (1, 1, 1)


class LaunchChecks:
    def __init__(self, module: LoadedModule, symbol: str, function: int, name: object) -> None:
        """`name` is for messages."""
        self._module = module
        self._symbol = symbol
        self._function = function
        self._name = name
        self._driver = module.context.driver
        self._device = module.context.device
        self._has_clusters = self._device.gpu.capability >= _FIRST_WITH_CLUSTERS
        #: The dynamic shared memory that the kernel is known to be allowed.
        self.shared_limit = 0
        #: Each pair of `cluster` and `cooperative` that has passed.
        self._allowed_kinds: set[tuple[object, object]] = set()
        self._has_warned_of_sync = False

    @cached_property
    def _needs(self) -> LaunchNeeds:
        return self._module.needs_of(self._symbol)

    def allow_shared(self, wanted: Any) -> int:
        """Beyond 48 KB, a kernel has to opt in."""
        if not hasattr(wanted, "__index__") or operator.index(wanted) < 0:
            raise ArgumentError(f"shared={wanted!r}: give a number of bytes")
        shared = operator.index(wanted)
        limit = self._of_function(_DYNAMIC_SHARED_LIMIT)
        if shared > limit:
            most = max(self._of_device(_SHARED_OPT_IN) - self._of_function(_STATIC_SHARED), limit)
            if shared > most:
                raise ArgumentError(
                    f"shared={shared} is more than the {most} bytes that {self._name} can have on {self._device}"
                )
            self._driver.call("cuFuncSetAttribute", self._function, _DYNAMIC_SHARED_LIMIT, shared)
        self.shared_limit = max(limit, shared)
        return shared

    def allow_kind(self, config: LaunchConfig) -> LaunchConfig:
        """Check its `cluster` and `cooperative`, and return it as the driver should get it."""
        if config.cooperative not in (None, True, False):
            raise ArgumentError(f"cooperative={config.cooperative!r}: give True or False")
        if config.cooperative is not None:
            config = config._replace(cooperative=bool(config.cooperative))
        if config.cluster == _ONE_BLOCK and not self._has_clusters:
            config = config._replace(cluster=None)
        kind = config.cluster, config.cooperative
        if kind not in self._allowed_kinds:
            if config.cooperative and not self._of_device(_HAS_COOPERATIVE_LAUNCH):
                raise ArgumentError(f"cooperative=True: {self._device} has no cooperative launches; they came with 6.0")
            if config.cluster:
                self._allow_cluster(config.cluster)
            elif self._has_clusters:
                self._allow_default_cluster()
            self._allowed_kinds.add(kind)
        return config

    @property
    def may_sync_grid(self) -> bool:
        return self._needs.grid_syncs is not None

    def check_reaches_no_sync(self, arguments: Sequence[bytes]) -> None:
        """For a launch that did not say `cooperative=`. `arguments` has the bytes of each parameter."""
        syncs = self._needs.grid_syncs
        reached = syncs.reached_with(arguments) if syncs else Reached.NEVER
        if reached is Reached.ALWAYS:
            raise ArgumentError(
                f"{self._name} syncs its grid, which traps unless the launch is cooperative. Pass cooperative=True"
            )
        if reached is Reached.MAYBE and not self._has_warned_of_sync:
            self._has_warned_of_sync = True
            log.warning(
                "%s may sync its grid, which traps unless the launch is cooperative. "
                "Pass cooperative=True, or cooperative=False if it never reaches the sync",
                self._name,
            )

    def _allow_cluster(self, cluster: tuple[int, ...]) -> None:
        if not self._has_clusters:
            raise ArgumentError(f"cluster={cluster}: {self._device} has no clusters; they came with 9.0")
        required = self._required_cluster()
        if required and cluster != required:
            raise ArgumentError(f"cluster={cluster}: {self._name} was compiled for {required}. Leave cluster= out")
        self._opt_in_if_large(cluster)

    def _allow_default_cluster(self) -> None:
        if required := self._required_cluster():
            self._opt_in_if_large(required)
        elif self._of_function(_CLUSTER_MUST_BE_SET):
            raise ArgumentError(f"{self._name} has to be launched in clusters. Pass cluster=, with their blocks")
        elif self._needs.maps_cluster_memory:
            log.warning(
                "%s uses the shared memory of its cluster, which here is one block, and faults if it reaches for "
                "another. Pass cluster=, with the blocks that it expects",
                self._name,
            )

    def _opt_in_if_large(self, cluster: tuple[int, ...]) -> None:
        """Beyond 8 blocks, a kernel has to opt in."""
        if math.prod(cluster) > _PORTABLE_CLUSTER_SIZE:
            self._driver.call("cuFuncSetAttribute", self._function, _LARGE_CLUSTERS_ALLOWED, 1)

    def _required_cluster(self) -> tuple[int, ...] | None:
        """From `__cluster_dims__`."""
        sizes = tuple(map(self._of_function, _REQUIRED_CLUSTER)) if self._has_clusters else ()
        return tuple(size or 1 for size in sizes) if any(sizes) else None

    def explain(self, status: int, config: LaunchConfig) -> DriverError:
        self._module.context.check_not_ended()
        error = self._driver.error(f"launching {self._name} with {config}", status)
        try:
            reason = self._reason_for(status, config)
        except DriverError:  # An earlier fault has broken the context.
            return error
        return DriverError(f"{error}. {reason}", status) if reason else error

    def _reason_for(self, status: int, config: LaunchConfig) -> str | None:
        threads = math.prod(config.block)
        most_threads = self._of_function(_MAX_THREADS)
        if threads > most_threads:
            return f"A block of this kernel can have at most {most_threads} threads"
        if status == Status.COOPERATIVE_LAUNCH_TOO_LARGE:
            occupancy = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
            per_multiprocessor = self._driver.get(occupancy, self._function, threads, config.shared)
            most_blocks = per_multiprocessor * self._of_device(_MULTIPROCESSORS)
            return f"All its blocks have to run at once, and this device holds at most {most_blocks} of them"
        if status == Status.INVALID_HANDLE:
            return f"Its stream has to be alive, and in the module's context on device {self._device.ordinal}"
        cluster = config.cluster or self._required_cluster()
        if cluster and any(map(operator.mod, config.grid, cluster)):
            return f"The grid has to be a whole number of clusters of {cluster}"
        if cluster and status == Status.INVALID_CLUSTER_SIZE:
            return f"This device cannot run this kernel in clusters of {math.prod(cluster)} blocks"
        return None

    def _of_function(self, attribute: int) -> int:
        return self._driver.get("cuFuncGetAttribute", attribute, self._function)

    def _of_device(self, attribute: int) -> int:
        return self._driver.get("cuDeviceGetAttribute", attribute, self._device.ordinal)
