#pragma once

#include <onnxruntime_c_api.h>

#include <exception>
#include <memory>
#include <vector>

#include "transom/error.hpp"

// ONNX Runtime's C interface, which it hands to the plug-in as a table of functions.

namespace transom::provider {

/// That of 1.23, the first with plug-ins that compile graphs. The headers may be newer.
constexpr uint32_t kApiVersion = 23;

/// Set by `CreateEpFactories`, before anything else runs.
inline const OrtApi* api = nullptr;

/// Throws the failure of one of ONNX Runtime's functions.
inline void check(OrtStatus* status) {
  if (status == nullptr) return;
  const std::unique_ptr<OrtStatus, void (*)(OrtStatus*)> owner(status, api->ReleaseStatus);
  throw Error(api->GetErrorMessage(status));
}

/// The result of a function that returns it through its second argument.
template <class Object, class Result>
Result get(OrtStatus* (*function)(const Object*, Result*) noexcept, const Object* object) {
  Result result{};
  check(function(object, &result));
  return result;
}

/// The items of a list that one function counts and another fills.
template <class Object, class Item>
std::vector<Item> list(OrtStatus* (*count)(const Object*, size_t*) noexcept,
                       OrtStatus* (*fill)(const Object*, Item*, size_t) noexcept,
                       const Object* object) {
  std::vector<Item> items(get(count, object));
  if (!items.empty()) check(fill(object, items.data(), items.size()));
  return items;
}

/// Every function that ONNX Runtime calls does its work in this, so that no exception reaches C.
template <class Work>
OrtStatus* as_status(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    return api->CreateStatus(ORT_EP_FAIL, error.what());
  } catch (...) {
    return api->CreateStatus(ORT_EP_FAIL, "Transom failed for an unknown reason");
  }
}

}  // namespace transom::provider
