// What ONNX Runtime sees: two exported functions, a factory, and a provider for each session.

#include <algorithm>
#include <span>

#include "io/messages.hpp"
#include "kernel.hpp"
#include "pieces.hpp"
#include "support.hpp"
#include "transom/runtime.hpp"

namespace transom::provider {
namespace {

constexpr const char* kName = "TransomExecutionProvider";
// ONNX Runtime keeps a provider's options among the session's, behind its name in lower case.
constexpr std::string_view kOptionPrefix = "ep.transomexecutionprovider.";

struct Options {
  NetworkOptions network;
  bool claims_all = false;
};

Options read_options(const OrtSessionOptions* session) {
  const std::unique_ptr<OrtKeyValuePairs, void (*)(OrtKeyValuePairs*)> entries(
      get(api->GetSessionOptionsConfigEntries, session), api->ReleaseKeyValuePairs);
  const char* const* keys = nullptr;
  const char* const* values = nullptr;
  size_t count = 0;
  api->GetKeyValuePairs(entries.get(), &keys, &values, &count);
  Options options;
  for (size_t i = 0; i < count; ++i) {
    if (!std::string_view(keys[i]).starts_with(kOptionPrefix)) continue;
    const std::string_view key = keys[i] + kOptionPrefix.size();
    const std::string value = strings::lower(values[i]);
    if (key == "threads") {
      options.network.context.threads = strings::to_number<int>(value);
      if (options.network.context.threads.value_or(0) < 1)
        fail("{}: threads must be a positive whole number, but is '{}'", kName, excerpt(value));
    } else if (key == "exact" || key == "claim_all") {
      const bool is_on = value == "1" || value == "true";
      if (!is_on && value != "0" && value != "false")
        fail("{}: {} must be 0 or 1, but is '{}'", kName, key, excerpt(value));
      (key == "exact" ? options.network.exact : options.claims_all) = is_on;
    } else {
      fail("{} has the options threads, exact and claim_all, but no '{}'", kName, excerpt(key));
    }
  }
  const ContextScope checked(options.network.context);
  return options;
}

/// Only a run can borrow the session's threads, and we start none of our own.
const Context kOnOneThread{.threads = 1};

class Provider : public OrtEp {
 public:
  Provider(Options options, const OrtLogger* logger)
      : OrtEp{}, options_(std::move(options)), logger_(logger) {
    ort_version_supported = kApiVersion;
    GetName = [](const OrtEp*) noexcept { return kName; };
    GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
      return as_status([&] { static_cast<Provider*>(self)->claim(graph, claims); });
    };
    Compile = [](OrtEp* self, const OrtGraph** pieces, const OrtNode** fused, size_t count,
                 OrtNodeComputeInfo** kernels, OrtNode** /*context_nodes*/) noexcept {
      return as_status([&] {
        static_cast<Provider*>(self)->compile(pieces, fused, {kernels, count});
      });
    };
    // The provider owns them, and so none is lost if a later one cannot be made.
    ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo**, size_t) noexcept {};
  }

 private:
  void claim(const OrtGraph* handle, OrtEpGraphSupportInfo* claims) const {
    const ContextScope scope(kOnOneThread);
    const HostGraph graph(handle);
    const auto convolves = [](const HostNode& node) { return is_convolution(node.proto); };
    if (!options_.claims_all && std::ranges::none_of(graph.nodes, convolves)) return;
    const OrtNodeFusionOptions fusion{kApiVersion, /*drop_constant_initializers=*/true};
    for (const Piece& piece : find_pieces(graph)) {
      if (!options_.claims_all && !wins(graph, piece)) continue;
      std::vector<const OrtNode*> nodes;
      for (const size_t index : piece) nodes.push_back(graph.nodes[index].handle);
      check(api->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(claims, nodes.data(), nodes.size(),
                                                               &fusion));
      const std::string message =
          fmt::format("Transom claims {} of the {} nodes, from '{}' to '{}'", piece.size(),
                      graph.nodes.size(), excerpt(graph.nodes[piece.front()].proto.name),
                      excerpt(graph.nodes[piece.back()].proto.name));
      check(api->Logger_LogMessage(logger_, ORT_LOGGING_LEVEL_INFO, message.c_str(), __FILE__,
                                   __LINE__, __func__));
    }
  }

  void compile(const OrtGraph** pieces, const OrtNode** fused,
               std::span<OrtNodeComputeInfo*> kernels) {
    const ContextScope scope(kOnOneThread);
    for (size_t i = 0; i < kernels.size(); ++i) {
      kernels_.push_back(std::make_unique<Kernel>(pieces[i], fused[i], options_.network));
      kernels[i] = kernels_.back().get();
    }
  }

  Options options_;
  const OrtLogger* logger_;
  std::vector<std::unique_ptr<Kernel>> kernels_;
};

OrtStatus* offer_cpu(OrtEpFactory* factory, const OrtHardwareDevice* const* devices, size_t count,
                     OrtEpDevice** offers, size_t room, size_t* offered) noexcept {
  *offered = 0;
  for (const OrtHardwareDevice* device : std::span(devices, count)) {
    if (room == 0 || api->HardwareDevice_Type(device) != OrtHardwareDeviceType_CPU) continue;
    *offered = 1;
    return api->GetEpApi()->CreateEpDevice(factory, device, nullptr, nullptr, offers);
  }
  return nullptr;
}

OrtEpFactory make_factory() {
  static const std::string kVersion(version());
  OrtEpFactory factory{};
  factory.ort_version_supported = kApiVersion;
  factory.GetName = [](const OrtEpFactory*) noexcept { return kName; };
  factory.GetVendor = [](const OrtEpFactory*) noexcept { return "Transom"; };
  factory.GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
  factory.GetVersion = [](const OrtEpFactory*) noexcept { return kVersion.c_str(); };
  factory.GetSupportedDevices = offer_cpu;
  factory.CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*,
                        const OrtKeyValuePairs* const*, size_t, const OrtSessionOptions* session,
                        const OrtLogger* logger, OrtEp** provider) noexcept {
    return as_status(
        [&] { *provider = std::make_unique<Provider>(read_options(session), logger).release(); });
  };
  factory.ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
    delete static_cast<Provider*>(provider);
  };
  // Values stay in ONNX Runtime's own memory, so there is nothing to allocate, copy or wait for.
  factory.CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                               OrtAllocator** allocator) noexcept -> OrtStatus* {
    *allocator = nullptr;
    return nullptr;
  };
  factory.ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
  factory.CreateDataTransfer = [](OrtEpFactory*,
                                  OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
    *transfer = nullptr;
    return nullptr;
  };
  factory.IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  return factory;
}

}  // namespace
}  // namespace transom::provider

// NOLINTBEGIN(readability-identifier-naming): ONNX Runtime looks these names up.
extern "C" {

[[gnu::visibility("default")]] OrtStatus* CreateEpFactories(const char* /*registered_name*/,
                                                            const OrtApiBase* base,
                                                            const OrtLogger* /*logger*/,
                                                            OrtEpFactory** factories, size_t room,
                                                            size_t* count) noexcept {
  using namespace transom::provider;
  const OrtApi* offered = base->GetApi(kApiVersion);
  if (offered == nullptr)
    return base->GetApi(1)->CreateStatus(ORT_EP_FAIL, "Transom needs ONNX Runtime 1.23 or later");
  api = offered;
  return as_status([&] {
    *count = std::min<size_t>(room, 1);
    if (room > 0) factories[0] = std::make_unique<OrtEpFactory>(make_factory()).release();
  });
}

[[gnu::visibility("default")]] OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) noexcept {
  delete factory;
  return nullptr;
}
}
// NOLINTEND(readability-identifier-naming)
