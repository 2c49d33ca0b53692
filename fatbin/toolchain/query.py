"""Asking a tool about itself, without running it again for each build."""

from __future__ import annotations

from functools import lru_cache
from typing import Literal

from fatbin.support.cache import Cache, make_key, own_code
from fatbin.toolchain.process import Runner

#: How a tool was found.
Origin = Literal["named", "fetched", "installed"]


@lru_cache
def query(command: tuple[str, ...], identity: str) -> str:
    """All that `command` prints. `identity` has to change whenever the answer may."""
    cache = Cache("build")
    key = make_key("ask", own_code(), identity, command)
    answer = cache.get(key)
    if answer is None:
        finished = Runner().run(command)
        answer = finished.output + finished.log.encode()
        if finished.ok:
            cache.put(key, answer)
    return answer.decode("utf-8", "replace")
