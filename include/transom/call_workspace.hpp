#pragma once

#include "transom/workspace.hpp"

namespace transom {

/// The workspace of a call that brings none. On the CPU it is the calling thread's own, kept for
/// its next call. GPU memory belongs to a stream, so it lasts for the one call.
class CallWorkspace {
 public:
  explicit CallWorkspace(Device device) : on_cpu_(device.is_cpu()) {}
  Workspace& get();

 private:
  bool on_cpu_;
  Workspace own_;
};

}  // namespace transom
