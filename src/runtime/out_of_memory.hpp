#pragma once

#include "transom/error.hpp"

namespace transom {

/// What `refuse_memory` throws.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

}  // namespace transom
