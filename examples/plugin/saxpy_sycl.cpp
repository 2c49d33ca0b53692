// An ordinary SYCL program. Its kernel's parameters are the lambda's captures, in their order.
#include <cstdio>
#include <sycl/sycl.hpp>

class saxpy;

int main() {
  sycl::queue queue;
  int n = 256;
  float a = 2;
  float *x = sycl::malloc_shared<float>(n, queue);
  float *y = sycl::malloc_shared<float>(n, queue);
  for (int i = 0; i < n; i++) x[i] = i, y[i] = 1;

  queue.parallel_for<saxpy>(sycl::nd_range<1>(n, n), [n, a, x, y](sycl::nd_item<1> item) {
    int i = item.get_global_id(0);
    if (i < n) y[i] = a * x[i] + y[i];
  });
  queue.wait();
  std::printf("y[100] = %g\n", y[100]);
}
