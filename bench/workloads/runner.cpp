// Transom's side of contention.py:  transom_runner MODEL THREADS
// For each number of seconds on its input, it runs the model that long and prints the mean time.

#include <chrono>
#include <iostream>
#include <string>

#include "transom/runtime.hpp"
#include "workload.hpp"

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  transom::set_num_threads(std::stoi(argv[2]));
  const std::function<void()> run = transom::bench::prepare_workload(argv[1]);
  for (double seconds = 0; std::cin >> seconds;) {
    const auto start = std::chrono::steady_clock::now();
    std::chrono::duration<double> elapsed{};
    int runs = 0;
    do {
      run();
      ++runs;
      elapsed = std::chrono::steady_clock::now() - start;
    } while (elapsed.count() < seconds);
    std::cout << elapsed.count() / runs << '\n' << std::flush;
  }
}
