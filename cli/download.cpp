#include "download.hpp"

#include <curl/curl.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <exception>
#include <memory>

#include "output.hpp"
#include "output_file.hpp"

namespace transom::cli {
namespace {

// The largest data set has 171 MB. A server that sends far more would fill the disk.
constexpr int64_t kMaxBytes = int64_t{1} << 30;
// A connection that is silent for this long is given up.
constexpr long kPatienceSeconds = 60;
constexpr long kMaxRedirects = 10;

class Md5 {
 public:
  Md5() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
    if (!context_ || EVP_DigestInit_ex(context_.get(), EVP_md5(), nullptr) != 1) {
      fail("downloads cannot be checked, as this system's OpenSSL has no MD5");
    }
  }

  void add(std::string_view bytes) { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }

  std::string finish() {
    std::array<unsigned char, 16> digest{};
    EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr);
    return fmt::format("{:02x}", fmt::join(digest, ""));
  }

 private:
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_;
};

/// Redrawn in place on a terminal. A log gets only its last state.
class ProgressBar {
 public:
  explicit ProgressBar(std::string name) : name_(std::move(name)) {}

  void update(int64_t bytes, int64_t total) {
    constexpr int64_t kWidth = 30;
    const int64_t filled = total > 0 ? std::min(bytes * kWidth / total, kWidth) : 0;
    std::string line = fmt::format("{} [{:<{}}] {:.1f} MB", name_, std::string(filled, '#'), kWidth,
                                   static_cast<double>(bytes) / 1e6);
    if (on_terminal_ && line != line_) print_message("\r" + line);
    line_ = std::move(line);
  }

  void finish() const {
    if (!line_.empty()) print_message(on_terminal_ ? "\n" : line_ + "\n");
  }

 private:
  std::string name_;
  std::string line_;
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
};

struct Transfer {
  CURL* curl;
  PendingFile file;
  ProgressBar progress;
  Md5 checksum;
  int64_t bytes = 0;
  /// Kept here, as it may not pass through libcurl.
  std::exception_ptr failure;

  void receive(std::string_view piece) {
    bytes += std::ssize(piece);
    if (bytes > kMaxBytes) fail("the server sent more than the limit of {} GiB", kMaxBytes >> 30);
    file.open().write(piece);
    checksum.add(piece);
    curl_off_t total = 0;
    curl_easy_getinfo(curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &total);
    progress.update(bytes, total);
  }
};

size_t on_data(char* data, size_t /*one*/, size_t count, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  try {
    transfer.receive({data, count});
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

void download_file(const std::string& address, std::string_view md5,
                   const std::filesystem::path& path) {
  if (!address.starts_with("http://") && !address.starts_with("https://")) {
    fail("cannot download {}: the address must start with http:// or https://", address);
  }
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  if (error) fail("cannot make the folder {}: {}", path.parent_path().string(), error.message());
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(), curl_easy_cleanup);
  if (!handle) fail("cannot download {}: libcurl does not start", address);

  CURL* curl = handle.get();
  Transfer transfer{curl, PendingFile(path), ProgressBar(path.filename().string())};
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
  transfer.progress.finish();

  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (status != CURLE_OK) {
    fail("cannot download {}: {}", address,
         reason[0] != '\0' ? reason.data() : curl_easy_strerror(status));
  }
  if (const std::string found = transfer.checksum.finish(); found != md5) {
    fail("{} has the MD5 checksum {}, not {}, so it was not kept", address, found, md5);
  }
  transfer.file.open().commit();
}

bool has_checksum(const std::filesystem::path& path, std::string_view md5) {
  Md5 checksum;
  checksum.add(read_file(path));
  return checksum.finish() == md5;
}

}  // namespace transom::cli
