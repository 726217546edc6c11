#include "dialects/call/syntax.hpp"
#include "io/strings.hpp"
#include "network/checkpoint.hpp"
#include "network/onnx/import.hpp"
#include "runtime/fail.hpp"
#include "transom/network.hpp"

namespace transom {

Network load(const std::filesystem::path& path, NetworkOptions options) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
    fail("{} is a folder: name a file, such as a run's {}", path.string(),
         (path / "model.safetensors").string());
  }
  const Bytes bytes = read_bytes(path);
  if (const std::optional<Network> trained = network::parse_checkpoint(bytes, path.string())) {
    if (!options.weights) options.weights = trained->options().weights;
    return trained->with(std::move(options));
  }
  const std::string_view text = bytes.view();
  // A model begins with field 1, its format's version; the name tells a damaged one.
  if (text.starts_with('\x08') || strings::lower(path.extension().string()) == ".onnx") {
    return {std::make_shared<const network::Definition>(onnx::import_model(bytes, path)),
            std::move(options)};
  }
  if (text.find('\0') != std::string::npos) {
    fail(
        "{} is binary or UTF-16: a network is an ONNX model, a checkpoint, or UTF-8 text with one "
        "layer a line",
        path.string());
  }
  return Network::parse(text, path.string()).with(std::move(options));
}

std::variant<Call, Network> read_call_or_network(std::string_view what) {
  std::error_code ignored;
  const bool has_call = what.find('(') != std::string_view::npos;
  const bool looks_like_path =
      what.ends_with(".net") || what.ends_with(".onnx") || what.find('/') != std::string_view::npos;
  if (std::filesystem::exists(what, ignored) || (looks_like_path && !has_call)) return load(what);
  if (!has_call) {
    fail("'{:.80}' is neither a file nor a call, which has brackets as in \"MaxPool2d(2)\"", what);
  }
  if (call::is_list(what)) return Network::parse(what);
  return Call::parse(what);
}

}  // namespace transom
