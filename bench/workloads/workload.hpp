#pragma once

#include <filesystem>
#include <functional>

namespace transom::bench {

/// For an .onnx file, one inference on a 224x224 picture. For a .net file, one step of Adam on 64
/// grey 28x28 pictures of ten classes. It has run once already, so its plans are made.
std::function<void()> prepare_workload(const std::filesystem::path& model);

}  // namespace transom::bench
