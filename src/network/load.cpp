#include "dialects/call/signature.hpp"
#include "io/formats.hpp"
#include "io/strings.hpp"
#include "network/checkpoint.hpp"
#include "network/onnx/import.hpp"
#include "network/shipped_networks.hpp"
#include "runtime/fail.hpp"
#include "transom/network.hpp"

namespace transom {
namespace {

/// Whether text that names no file is source. A path may have brackets too, as "a (1).onnx" has.
bool looks_like_source(std::string_view text) {
  return strings::contains(text, "(") && (strings::trim(text, " \t;,").ends_with(')') ||
                                          text.find_first_of("\n#") != std::string_view::npos);
}

std::string python_string(std::string_view text) {
  std::string literal = "\"";
  for (const char letter : strings::printable(text)) {
    if (letter == '"' || letter == '\\') literal += '\\';
    literal += letter;
  }
  return literal + '"';
}

/// Opening a framework's own file runs code from it, so that is left to the user and the framework.
void refuse_framework_file(const std::filesystem::path& path, std::string_view bytes) {
  const std::string file = python_string(path.string());
  const std::string ending = strings::lower(path.extension().string());
  const bool is_binary = format_of(bytes) == Format::zip || bytes.starts_with('\x80');
  if (is_keras_file(bytes) || (is_binary && ending == ".keras")) {
    const bool only_weights = path.string().ends_with(".weights.h5");
    fail(
        "{} is {}, which only Keras can open. In Python:\n\n  import keras, transom\n  {}\n  "
        "network = transom.load(model)",
        path.string(),
        only_weights ? "an HDF5 file of Keras weights"
        : is_binary  ? "a Keras model (.keras)"
                     : "an HDF5 file, such as Keras saves",
        only_weights
            ? fmt::format("model = build_model()  # Your own function.\n  model.load_weights({})",
                          file)
            : fmt::format("model = keras.saving.load_model({})", file));
  }
  if (!is_pytorch_file(bytes) && !(is_binary && call::is_among(ending, ".pt .pth .ckpt .pkl")))
    return;
  // A zip file lists its members at its end.
  constexpr size_t kDirectoryBytes = 1 << 20;
  if (strings::contains(bytes.substr(bytes.size() - std::min(bytes.size(), kDirectoryBytes)),
                        "/constants.pkl")) {
    fail(
        "{} is a TorchScript archive, which only PyTorch can open. In Python:\n\n  import torch, "
        "transom\n"
        "  network = transom.load(torch.jit.load({}))",
        path.string(), file);
  }
  fail(
      "{0} is a PyTorch pickle. Opening one can run any code, so the command never does. If you "
      "trust it, then in Python:\n\n"
      "  import torch, transom\n  network = transom.load(torch.load({1}, weights_only=False))\n\n"
      "If it holds only a state dict, give the model's source with it:\n\n"
      "  network = transom.load(\"model.py\", torch.load({1}))",
      path.string(), file);
}

/// `path` is empty for bytes that come from no file.
Network read_network(const Bytes& bytes, const std::filesystem::path& path,
                     NetworkOptions options) {
  const std::string source = network::source_name(path);
  refuse_framework_file(source, format_of(bytes.view()) == Format::safetensors ? "" : bytes.view());
  if (const std::optional<Network> trained = network::parse_checkpoint(bytes, source)) {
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
        "{} is binary or UTF-16: a network is an ONNX model, a checkpoint, or UTF-8 text with a "
        "model's Python source or one layer a line",
        source);
  }
  return Network::parse(text, source).with(std::move(options));
}

}  // namespace

Network load(const std::filesystem::path& path, NetworkOptions options) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) {
    fail("{} is a folder: name a file, such as a run's {}", path.string(),
         (path / "model.safetensors").string());
  }
  if (looks_like_source(path.native()) && !std::filesystem::exists(path, ignored))
    return Network::parse(path.native()).with(std::move(options));
  // Where the user has a folder of that name, a file that it lacks is more likely a mistake.
  if (const std::string_view shipped = network::shipped_network(path.native());
      !shipped.empty() && !std::filesystem::exists(path.parent_path(), ignored))
    return Network::parse(shipped, path.string()).with(std::move(options));
  return read_network(read_bytes(path), path, std::move(options));
}

Network load_bytes(std::string_view content, NetworkOptions options) {
  Bytes bytes;
  bytes.reserve(std::ssize(content) + 1);  // The spare byte is for the read that finds the end.
  bytes.fill(std::ssize(content), [&](char* to, int64_t room) {
    const size_t count = content.copy(to, room);
    content.remove_prefix(count);
    return static_cast<int64_t>(count);
  });
  return read_network(bytes, {}, std::move(options));
}

std::variant<Call, Network> read_call_or_network(std::string_view what) {
  std::error_code ignored;
  const bool has_call = what.find('(') != std::string_view::npos;
  const bool looks_like_path = what.ends_with(".net") || what.ends_with(".py") ||
                               what.ends_with(".onnx") || what.find('/') != std::string_view::npos;
  if (std::filesystem::exists(what, ignored) || (looks_like_path && !has_call)) return load(what);
  if (!has_call) {
    fail("'{:.80}' is neither a file nor a call, which has brackets as in \"MaxPool2d(2)\"", what);
  }
  if (call::is_list(what)) return Network::parse(what);
  try {
    if (Call call = Call::parse(what); call.bound().runs_alone()) return call;
  } catch (const call::NotOneCall&) {
    return Network::parse(what);
  }
  return Network::parse(what);
}

}  // namespace transom
