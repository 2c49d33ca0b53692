"""Run saxpy on whichever GPU is there, and check the result: python saxpy.py saxpy.fatbin"""

import sys

import numpy as np

import dispatch
import fatbin

try:
    module = dispatch.load(sys.argv[1])
except fatbin.FatbinError as error:
    sys.exit(str(error))

n = 100_000
x_host, y_host = np.arange(n, dtype=np.float32), np.ones(n, dtype=np.float32)
x, y = dispatch.to_device(x_host), dispatch.to_device(y_host)
module.kernel("saxpy").launch(n, 2.0, x, y, grid=(n + 255) // 256, block=256)

np.testing.assert_array_equal(y.to_host(), 2 * x_host + y_host)
print(f"{module.device}: ran {module.image.target}, and all {n:,} results are right")
