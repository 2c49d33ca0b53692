#!/bin/sh
# Build one program and one bundle, and run them on many generations of virtual GPU. `make demo` runs this.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$here/../build/demo"
cd "$here/../build/demo"
cp "$here/../fixtures/kernels/saxpy.cu" "$here/saxpy.py" "$here/sort.cu" .

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}

show fatbin nvcc --arch sm_35,sm_70,sm_120 sort.cu -o sort
for gpu in k40@470 v100 h100 rtx5090; do
  show fatbin vgpu --gpu $gpu -- ./sort
done

printf '\nKernels alone, in a bundle that Python loads.\n'
show fatbin build saxpy.cu --arch sm_35,sm_70,sm_80 --quiet
show fatbin inspect saxpy.fatbin
for gpu in k40@470 p100 v100 a100 h100 rtx5090; do
  show fatbin vgpu --gpu $gpu --bundle saxpy.fatbin -- python saxpy.py saxpy.fatbin
done

printf '\nAnd the error that this cures: code for the K40 alone, moved to a V100.\n'
show fatbin build saxpy.cu --arch sm_35 --ptx none --quiet -o k40-only.fatbin
if show fatbin vgpu --gpu v100 -- python saxpy.py k40-only.fatbin 2>&1; then
  echo "That should have failed." >&2
  exit 1
fi
