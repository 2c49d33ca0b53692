/* libFuzzer's entry to the C loader. The input's size picks the GPU and the driver. */
#define FATBIN_LOADER_IMPLEMENTATION
#include "fatbin_loader.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const int gpus[] = {35, 70, 86, 87, 90, 103, 110, 121}, drivers[] = {10020, 11040, 12090, 13050};
  for (size_t i = 0; i < 8; i++) {
    fatbin_report report;
    void *image;
    size_t image_size;
    int driver = drivers[(size + i) % 4];
    int refused = fatbin_select(data, size, gpus[i], driver, &report);
    if (!refused == !report.target[0] || (refused && !report.message[0])) abort();
    if (fatbin_extract(data, size, gpus[i], driver, &image, &image_size, &report)) continue;
    if (refused || ((char *)image)[image_size]) abort();
    free(image);
  }
  return 0;
}
