#include "network/checkpoint.hpp"

#include <nlohmann/json.hpp>

#include "io/formats.hpp"
#include "io/messages.hpp"
#include "io/strings.hpp"
#include "network/graph_json.hpp"
#include "runtime/fail.hpp"
#include "transom/size_rules.hpp"

namespace transom {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kVersion = "2";
constexpr const char* kVersionKey = "transom.version";
constexpr const char* kGraphKey = "transom.graph";
// Version 1 stored the text of a .net file in place of the graph.
constexpr std::string_view kFirstVersion = "1";
constexpr const char* kTextKey = "transom.network";
constexpr const char* kCardKey = "transom.card";

/// Class names come from folders' names, which need not be UTF-8.
std::string dump(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

[[noreturn]] void refuse_card(std::string_view fault) {
  fail("the checkpoint's {} is damaged: {}", kCardKey, fault);
}

int64_t size_at(const Json& json, const char* key, int64_t least) {
  const Json& size = json.at(key);
  if (!size.is_number_unsigned() || size.get<uint64_t>() > kMaxAxisSize || size < least) {
    refuse_card(fmt::format("{} must be a whole number from {} to {}", key, least, kMaxAxisSize));
  }
  return size;
}

ModelCard parse_card(const std::string& text) {
  const auto check_nesting = [](int depth, Json::parse_event_t event, const Json&) {
    if (depth > 2 || (depth > 0 && event == Json::parse_event_t::object_start)) {
      refuse_card("it is nested deeper than an object of lists");
    }
    return true;
  };
  try {
    const Json json = Json::parse(text, check_nesting);
    ModelCard card{.channels = size_at(json, "channels", 0),
                   .mean = json.at("mean"),
                   .deviation = json.at("std"),
                   .class_names = json.at("classes")};
    if (json.contains("height")) {
      card.image_size = ImageSize{size_at(json, "height", 1), size_at(json, "width", 1)};
    }
    if (json.contains("crop")) {
      card.crop = json["crop"].get<double>();
      if (!(card.crop > 0 && card.crop <= 1)) refuse_card("crop must be above 0 and at most 1");
    }
    card.gives_pictures = json.value("gives_pictures", false);
    return card;
  } catch (const Json::exception& error) {
    refuse_card(strings::printable(fmt::format("{:.200}", error.what())));
  }
}

void check_version(const network::Metadata& metadata) {
  const auto version = metadata.find(kVersionKey);
  if (version != metadata.end() && version->second != kVersion &&
      version->second != kFirstVersion) {
    fail("the checkpoint has format version {}, but this Transom reads up to version {}",
         excerpt(version->second), kVersion);
  }
}

/// The one migration. Tensors and card are the same in both versions.
network::Definition read_version_1(const network::Metadata& metadata, std::string_view source) {
  return network::read_net(metadata.at(kTextKey), source, network::NetText::trained);
}

}  // namespace

ModelCard card_of(const Network& network) {
  const std::optional<NamedTensors>& weights = network.options().weights;
  ModelCard card = network::card_in(weights ? weights->metadata : network.definition().metadata);
  if (const std::optional<Shape>& shape = network.inputs()[0].shape; shape && shape->rank() == 4) {
    const int height = network.layout() == Layout::nchw ? 2 : 1;
    const ImageSize declared{(*shape)[height], (*shape)[height + 1]};
    if (declared.height > 0 && declared.width > 0) card.image_size = declared;
  }
  return card;
}

NamedTensors take_apart(const Network& network) {
  const network::Definition& definition = network.definition();
  NamedTensors parts{.metadata = definition.metadata};
  parts.metadata[kGraphKey] = write_graph(definition, parts.tensors, !network.has_weights());
  for (const graph::Value& value : definition.graph.values) {
    if (value.data.defined() && value.role != graph::Role::constant)
      parts.tensors[value.name] = value.data;
  }
  return parts;
}

Network put_together(NamedTensors parts, NetworkOptions options) {
  const auto graph = parts.metadata.extract(kGraphKey);
  if (graph.empty()) fail("these are not the parts of a network");
  return {std::make_shared<const network::Definition>(
              network::read_graph(graph.mapped(), parts, "network")),
          std::move(options)};
}

ModelCard network::card_in(const Metadata& metadata) {
  check_version(metadata);
  return metadata.contains(kCardKey) ? parse_card(metadata.at(kCardKey)) : ModelCard();
}

NamedTensors network::checkpoint_without_weights(const Definition& network, const ModelCard& card) {
  Json json{{"channels", card.channels},
            {"mean", card.mean},
            {"std", card.deviation},
            {"classes", card.class_names}};
  if (card.image_size) {
    json["height"] = card.image_size->height;
    json["width"] = card.image_size->width;
  }
  if (card.crop) json["crop"] = *card.crop;
  if (card.gives_pictures) json["gives_pictures"] = true;
  NamedTensors named;
  named.metadata = {{"format", "pt"},
                    {kVersionKey, std::string(kVersion)},
                    {kGraphKey, write_graph(network, named.tensors)},
                    {kCardKey, dump(json)}};
  return named;
}

network::Metadata network::only_the_card(const Metadata& metadata) {
  return metadata.contains(kCardKey) ? Metadata{*metadata.find(kCardKey)} : Metadata();
}

std::optional<Network> network::parse_checkpoint(const Bytes& bytes, std::string_view source) {
  if (format_of(bytes.view()) != Format::safetensors) return std::nullopt;
  NamedTensors named = naming_file(source, [&] {
    NamedTensors read = parse_safetensors(bytes);
    card_in(read.metadata);  // A fault in it is reported now, with the file's name.
    if (!read.metadata.contains(kGraphKey) && !read.metadata.contains(kTextKey)) {
      fail(
          "these are weights without a network: name a .py or .net file, and give them as its "
          "weights");
    }
    return read;
  });
  return checkpoint_network(std::move(named), source);
}

Network network::checkpoint_network(NamedTensors named, std::string_view source) {
  auto network = std::make_shared<const Definition>(
      named.metadata.contains(kGraphKey)
          ? read_graph(named.metadata.at(kGraphKey), named, std::string(source))
          : read_version_1(named.metadata, source));
  if (network->holds_weights()) return Network(std::move(network), {});
  return Network(std::move(network), {.weights = std::move(named)});
}

}  // namespace transom
