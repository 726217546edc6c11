#pragma once

#include <filesystem>

#include "io/bytes.hpp"
#include "network/definition.hpp"
#include "network/onnx/model.hpp"

namespace transom::onnx {

/// The graph of an ONNX file. Throws if the file is damaged or inconsistent, and, with a list of
/// all that is missing, if it needs anything that we do not run.
network::Definition import_model(const Bytes& bytes, const std::filesystem::path& path);
/// The same for a model that has been parsed. Messages begin with `source`.
network::Definition import_model(Model model, const std::string& source);

}  // namespace transom::onnx
