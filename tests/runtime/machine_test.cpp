// The files of Linux that give the default count of threads and the memory limit.

#include "runtime/machine.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <fstream>

namespace transom::test {
namespace {

class Machine : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& name, const std::string& line) const {
    const std::filesystem::path path = root_ + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << line << '\n';
  }

  const std::string root_ = testing::TempDir() + "transom-machine-" + std::to_string(getpid());
};

TEST_F(Machine, WithoutItsFilesNothingIsKnown) {
  EXPECT_EQ(physical_cores(root_), 0);
  EXPECT_TRUE(std::isinf(control_group_cpus(root_)));
  EXPECT_TRUE(std::isinf(control_group_bytes(root_)));
}

TEST_F(Machine, TheThreadsOfACoreCountOnce) {
  int cpu = 0;
  for (const char* siblings : {"0,2", "1,3", "0,2", "1,3", "4-5", "4-5", "6"}) {
    write("/sys/devices/system/cpu/cpu" + std::to_string(cpu++) + "/topology/thread_siblings_list",
          siblings);
  }
  write("/sys/devices/system/cpu/cpu7/online", "0");
  write("/sys/devices/system/cpu/online", "0-6");
  EXPECT_EQ(physical_cores(root_), 4);
}

TEST_F(Machine, InVersion2TheTightestGroupDecides) {
  write("/proc/self/cgroup", "0::/pods/web");
  write("/sys/fs/cgroup/pods/web/cpu.max", "max 100000");
  write("/sys/fs/cgroup/pods/web/memory.max", "max");
  EXPECT_TRUE(std::isinf(control_group_cpus(root_)));
  EXPECT_TRUE(std::isinf(control_group_bytes(root_)));
  write("/sys/fs/cgroup/pods/cpu.max", "400000 100000");
  write("/sys/fs/cgroup/pods/memory.max", "8589934592");
  write("/sys/fs/cgroup/other/cpu.max", "1000 100000");
  EXPECT_EQ(control_group_cpus(root_), 4);
  EXPECT_EQ(control_group_bytes(root_), 0x1p33);
  write("/sys/fs/cgroup/pods/web/cpu.max", "75000 50000");
  EXPECT_EQ(control_group_cpus(root_), 1.5);
}

TEST_F(Machine, InVersion1AContainerSeesItsGroupAsTheTop) {
  write("/proc/self/cgroup",
        "5:cpuset:/pinned\n4:memory:/docker/1f\n3:cpu,cpuacct:/docker/1f\n1:name=systemd:/\n0::/");
  write("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1");
  write("/sys/fs/cgroup/cpu/pinned/cpu.cfs_period_us", "100000");
  write("/sys/fs/cgroup/cpu/pinned/cpu.cfs_quota_us", "1000");
  EXPECT_TRUE(std::isinf(control_group_cpus(root_)));
  write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000");
  write("/sys/fs/cgroup/memory/memory.limit_in_bytes", "1073741824");
  EXPECT_EQ(control_group_cpus(root_), 0.5);
  EXPECT_EQ(control_group_bytes(root_), 0x1p30);
}

}  // namespace
}  // namespace transom::test
