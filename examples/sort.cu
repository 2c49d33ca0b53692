// An ordinary Thrust program. It sorts and sums on whatever GPU it finds.
#include <cstdio>
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>
#include <vector>

int main() {
  std::vector<int> digits = {3, 1, 4, 1, 5, 9, 2, 6};
  thrust::device_vector<int> values(digits.begin(), digits.end());
  thrust::sort(values.begin(), values.end());
  int sum = thrust::reduce(values.begin(), values.end());

  cudaDeviceProp gpu;
  cudaGetDeviceProperties(&gpu, 0);
  std::printf("%s:", gpu.name);
  for (int value : values) std::printf(" %d", value);
  std::printf(", which sum to %d\n", sum);
}
