#include "output.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <system_error>

namespace transom::cli {
namespace {

std::set<std::string> known_flags;

/// The library's name for an option is the flag's, with two exceptions.
std::string flag_for(std::string option) {
  if (option == "deviation") return "std";
  if (option == "augmentation") return "augment";
  std::replace(option.begin(), option.end(), '_', '-');
  return option;
}

}  // namespace

void make_writes_report_failure() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // The next file to be opened would take a closed stream's place, and get its text.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

void print_result(std::string_view text) {
  if (text.empty()) return;
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write standard output: {}", std::generic_category().message(errno));
  }
}

void print_message(std::string_view text) {
  if (!text.empty()) std::fwrite(text.data(), 1, text.size(), stderr);
}

void set_flags(std::set<std::string> flags) {
  known_flags = std::move(flags);
}

void print_note(const std::string& note) {
  std::string line;
  size_t done = 0;
  for (size_t open = note.find('`'); open != std::string::npos; open = note.find('`', open + 1)) {
    const size_t close = note.find('`', open + 1);
    if (close == std::string::npos) break;
    const std::string flag = flag_for(note.substr(open + 1, close - open - 1));
    if (!known_flags.contains(flag)) continue;
    line.append(note, done, open - done).append("--").append(flag);
    done = close + 1;
    open = close;
  }
  print_message(line.append(note, done).append("\n"));
}

void print_notes(const std::vector<std::string>& notes) {
  for (const std::string& note : notes) print_note(note);
}

std::string lower_case(std::string text) {
  for (char& letter : text)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

}  // namespace transom::cli
