"""Load a bundle on whichever GPU is there: python saxpy.py saxpy.fatbin"""

import sys

import dispatch
import fatbin

try:
    module = dispatch.load(sys.argv[1])
except fatbin.FatbinError as error:
    sys.exit(str(error))
print(f"{module.device}: took {module.image.target}")
