// Shares PyTorch's OpenMP workers. They spin for milliseconds after each of its operators, on the
// cores that workers of our own would need.

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cstdio>
#include <fstream>
#include <string>

#include "bindings.hpp"
#include "transom/threads.hpp"

namespace transom::python {
namespace {

/// Linux marks a process that has forked and not yet run another program: PF_FORKNOEXEC among the
/// flags, the ninth field of its status line. The second field is a name in brackets.
bool loaded_in_forked_child() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status);
  unsigned flags = 0;
  const char* after_name = status.c_str() + (status.rfind(')') + 1);
  return std::sscanf(after_name, "%*s %*s %*s %*s %*s %*s %u", &flags) == 1 &&
         (flags & kForkedWithoutExec) != 0;
}

// GNU OpenMP's workers do not survive a fork, and the child would wait for them for ever. A handler
// alone would miss a fork that came before this module was imported.
std::atomic<bool> in_forked_child{loaded_in_forked_child()};
[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { in_forked_child = true; });

class PyTorchWorkers final : public Framework {
 public:
  /// Looks in PyTorch's library and in those that it loaded, which finds its own OpenMP runtime.
  explicit PyTorchWorkers(void* library)
      : get_num_threads_(find<int()>(library, "_ZN2at15get_num_threadsEv")),
        parallel_(find<Parallel>(library, "GOMP_parallel")),
        thread_number_(find<int()>(library, "omp_get_thread_num")) {}

  bool is_complete() const {
    return get_num_threads_ != nullptr && parallel_ != nullptr && thread_number_ != nullptr;
  }

  /// `at::get_num_threads` also gives a new thread PyTorch's size of team.
  int threads() const override { return get_num_threads_(); }

  bool has_workers_for(int count) const override { return !in_forked_child && count <= threads(); }

  void run(int count, const std::function<void(int)>& work) override {
    auto member = [&] {
      if (const int number = thread_number_(); number < count) work(number);
    };
    // Always the whole team: GNU OpenMP ends the workers that a smaller one leaves out, and has to
    // make them again for the next.
    parallel_([](void* body) { (*static_cast<decltype(member)*>(body))(); }, &member,
              /*team size: the usual*/ 0, /*flags=*/0);
  }

 private:
  /// What GCC calls for `#pragma omp parallel`. LLVM's and Intel's runtimes have it too.
  using Parallel = void(void (*)(void*), void*, unsigned, unsigned);

  template <class Function>
  static Function* find(void* library, const char* name) {
    return reinterpret_cast<Function*>(dlsym(library, name));
  }

  int (*get_num_threads_)();
  Parallel* parallel_;
  int (*thread_number_)();
};

}  // namespace

void share_pytorch_workers() {
  if (framework() != nullptr) return;
  void* library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return;
  // Never destroyed, as daemon threads may still make calls while the process exits.
  if (const PyTorchWorkers workers(library); workers.is_complete()) {
    set_framework(new PyTorchWorkers(workers));
  }
}

}  // namespace transom::python
