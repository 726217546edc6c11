// --download, against a server of the test's own on the loopback interface.

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <thread>

#include "cli/command.hpp"
#include "support/test_data.hpp"

namespace transom {
namespace {

/// Answers each request with the bytes that `reply(path)` gives, and hangs up.
class Server {
 public:
  explicit Server(std::function<std::string(const std::string&)> reply) : reply_(std::move(reply)) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    if (bind(socket_, generic, size) != 0 || listen(socket_, 4) != 0 ||
        getsockname(socket_, generic, &size) != 0) {
      throw std::runtime_error("cannot listen on loopback");
    }
    address_ = fmt::format("http://127.0.0.1:{}/", ntohs(address.sin_port));
    thread_ = std::thread([this] { serve(); });
  }
  ~Server() {
    shutdown(socket_, SHUT_RDWR);
    thread_.join();
    close(socket_);
  }

  const std::string& address() const { return address_; }
  int requests() const { return requests_; }

 private:
  void serve() {
    for (int client = 0; (client = accept(socket_, nullptr, nullptr)) >= 0; close(client)) {
      std::string request;
      for (char byte = 0; !request.ends_with("\r\n\r\n") && read(client, &byte, 1) == 1;) {
        request += byte;
      }
      ++requests_;
      std::string method;
      std::string path;
      std::istringstream(request) >> method >> path;
      const std::string answer = reply_(path);
      send(client, answer.data(), answer.size(), MSG_NOSIGNAL);
    }
  }

  std::function<std::string(const std::string&)> reply_;
  int socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  std::string address_;
  std::atomic<int> requests_{0};
  std::thread thread_;
};

std::string response(const std::string& status, const std::string& body) {
  return fmt::format("HTTP/1.1 {}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{}", status,
                     body.size(), body);
}

class Download : public test::WithCommand {
 protected:
  void expect_refusal_of(const std::string& answer, const std::string& cause) {
    const Server server([&](const std::string&) { return answer; });
    mirror = server.address();
    expect_refusal("'MaxPool2d(2)' CIFAR-10 --download", cause);
    EXPECT_EQ(server.requests(), 1);
  }
};

TEST_F(Download, KeepsNothingOfAMissingFile) {
  expect_refusal_of(response("404 Not Found", "gone"), "404");
}

TEST_F(Download, KeepsNothingOfACutConnection) {
  expect_refusal_of(response("200 OK", std::string(1000, 'x')).substr(0, 500), "cannot download");
}

TEST_F(Download, KeepsNothingWithAWrongChecksum) {
  // RFC 1321 gives this digest for "abc".
  expect_refusal_of(response("200 OK", "abc"), "checksum 900150983cd24fb0d6963f7d28e17f72, not");
}

TEST_F(Download, AsksForNothingWithoutTheFlagOrForAnotherName) {
  const Server server([](const std::string&) { return response("404 Not Found", ""); });
  mirror = server.address();
  expect_refusal("'MaxPool2d(2)' mnist", "add --download");
  expect_refusal("'MaxPool2d(2)' imagenet --download", "fetches mnist, fashion-mnist");
  EXPECT_EQ(server.requests(), 0);
}

TEST_F(Download, FetchesOnceAndRepairsADamagedCache) {
  const auto mnist = test::test_data("mnist");
  if (!mnist) GTEST_SKIP() << "TRANSOM_TEST_DATA is not set";
  const Server server([&](const std::string& path) {
    if (path.starts_with("/mnist/"))
      return response("302 Found\r\nLocation: " + path.substr(6), "");
    return response("200 OK", read_file(*mnist / path.substr(1)));
  });
  mirror = server.address();
  const std::string arguments = "'MaxPool2d(2)' mnist --batches 1";
  const std::string shapes = "batch 1: 64x1x28x28 -> 64x1x14x14\n";

  const test::Outcome first = run(arguments + " --download");
  EXPECT_EQ(first.out, shapes);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "####] 1.6 MB", first.err);
  EXPECT_EQ(files(), (std::set<std::string>{"cache/mnist/t10k-images-idx3-ubyte.gz",
                                            "cache/mnist/t10k-labels-idx1-ubyte.gz"}));
  EXPECT_EQ(run(arguments).out, shapes);
  EXPECT_EQ(run(arguments + " --download").out, shapes);
  EXPECT_EQ(server.requests(), 4);

  put("cache/mnist/t10k-labels-idx1-ubyte.gz", "damaged");
  EXPECT_EQ(run(arguments + " --download").out, shapes);
  EXPECT_EQ(server.requests(), 6);
}

}  // namespace
}  // namespace transom
