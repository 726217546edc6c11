// The command as a program of its own, which downloads with libcurl.

#include <curl/curl.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <array>
#include <cstdlib>
#include <exception>
#include <memory>

#include "host.hpp"
#include "output.hpp"

namespace transom::cli {
namespace {

constexpr long kMaxRedirects = 10;

struct Transfer {
  CURL* curl;
  const Receiver& receive;
  /// Kept here, as it may not pass through libcurl.
  std::exception_ptr failure;
};

size_t on_data(char* data, size_t /*one*/, size_t count, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  try {
    curl_off_t total = 0;
    curl_easy_getinfo(transfer.curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &total);
    transfer.receive({data, count}, total);
    return count;
  } catch (...) {
    transfer.failure = std::current_exception();
    return 0;
  }
}

/// libcurl leaves these variables to its callers. The order is that of the curl command.
void trust_certificates_of_environment(CURL* curl) {
  const auto take = [&](const char* variable, CURLoption option) {
    const char* path = std::getenv(variable);
    const bool is_set = path != nullptr && *path != '\0';
    if (is_set) curl_easy_setopt(curl, option, path);
    return is_set;
  };
  if (take("CURL_CA_BUNDLE", CURLOPT_CAINFO)) return;
  take("SSL_CERT_DIR", CURLOPT_CAPATH);
  take("SSL_CERT_FILE", CURLOPT_CAINFO);
}

}  // namespace

void fetch(const std::string& address, const Receiver& receive) {
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(), curl_easy_cleanup);
  if (!handle) fail("libcurl does not start");

  CURL* curl = handle.get();
  Transfer transfer{curl, receive};
  std::array<char, CURL_ERROR_SIZE> reason{};
  curl_easy_setopt(curl, CURLOPT_URL, address.c_str());
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, kMaxRedirects);
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kPatienceSeconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, kPatienceSeconds);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "transom");
  trust_certificates_of_environment(curl);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, reason.data());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  const CURLcode status = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);

  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (status != CURLE_OK)
    fail("{}", reason[0] != '\0' ? reason.data() : curl_easy_strerror(status));
}

std::string md5_of(std::string_view bytes) {
  std::array<unsigned char, 16> digest{};
  if (EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, EVP_md5(), nullptr) != 1) {
    fail("downloads cannot be checked, as this system's OpenSSL has no MD5");
  }
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace transom::cli

int main(int argc, char** argv) {
  return transom::cli::run_command_line(argc, argv);
}
