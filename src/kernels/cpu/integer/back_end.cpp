#include "kernels/integer_kernels.hpp"

namespace transom::cpu {

const IntegerKernels& integer_kernels() {
  return reference::integer_kernels();
}

}  // namespace transom::cpu
