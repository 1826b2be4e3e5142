// gemmlowp's uint8 product on one thread, with int32 results in a row-major C.
#include <gemmlowp/public/gemmlowp.h>

using gemmlowp::MapOrder;
using gemmlowp::MatrixMap;

template <MapOrder b_order>
static void multiply(int repeats, int m, int n, int k, const uint8_t *a, const uint8_t *b, int32_t *c, int a_zero,
                     int b_zero) {
  static gemmlowp::GemmContext context;
  context.set_max_num_threads(1);
  const MatrixMap<const uint8_t, MapOrder::RowMajor> left(a, m, k);
  const MatrixMap<const uint8_t, b_order> right(b, k, n);
  MatrixMap<int32_t, MapOrder::RowMajor> result(c, m, n);
  while (repeats--)
    gemmlowp::GemmWithOutputPipeline<uint8_t, int32_t, gemmlowp::DefaultL8R8BitDepthParams>(
        &context, left, right, &result, -a_zero, -b_zero, std::make_tuple());
}

extern "C" void run(int repeats, int m, int n, int k, const uint8_t *a, const uint8_t *b, int b_by_rows, int32_t *c,
                    int a_zero, int b_zero) {
  (b_by_rows ? multiply<MapOrder::RowMajor> : multiply<MapOrder::ColMajor>)(repeats, m, n, k, a, b, c, a_zero, b_zero);
}
