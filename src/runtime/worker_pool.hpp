#pragma once

#include <functional>

namespace transom {

/// Calls `work(0)` on this thread, and offers `work(1)` to `work(threads - 1)` to whichever of the
/// first `pool_size` workers are free. An offer that still stands when `work(0)` returns is
/// withdrawn, so this waits only for calls that have begun. `work` must not throw.
///
/// Any number of threads may call it at once. Workers start when they are first needed, also in a
/// forked child, and are never stopped.
void run_with_workers(int threads, int pool_size, const std::function<void(int)>& work);

}  // namespace transom
