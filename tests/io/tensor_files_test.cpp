#include "transom/tensor_files.hpp"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "io/compress.hpp"
#include "io/scratch.hpp"

namespace transom {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using test::gzip;
using test::idx_file;
using Files = test::InScratchFolder;
using Npy = test::InScratchFolder;
using Idx = test::InScratchFolder;
using Safetensors = test::InScratchFolder;
using Numbers = std::vector<double>;
using Names = std::set<std::string>;

TEST_F(Files, AnUnfinishedWriteLeavesTheOldFileAlone) {
  const fs::path path = put("a.txt", "old");
  AtomicFile(path).write("new");
  EXPECT_EQ(read_file(path), "old");
  EXPECT_EQ(files(), Names{"a.txt"});
}

TEST_F(Files, ReplacingKeepsPermissionsAndLinks) {
  const fs::path path = put("private.txt", "old");
  const fs::perms owner_only = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(path, owner_only);
  fs::create_symlink("private.txt", folder / "link.txt");
  write_file(folder / "link.txt", "new");
  EXPECT_TRUE(fs::is_symlink(folder / "link.txt"));
  EXPECT_EQ(read_file(path), "new");
  EXPECT_EQ(fs::status(path).permissions(), owner_only);
}

TEST_F(Files, AWriteThatRunsOutOfRoomLeavesNothing) {
  const fs::path path = put("a.txt", "old");
  const pid_t child = fork();
  if (child == 0) {
    const rlimit limit{100, 100};
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &limit);
    const std::string error = test::refusal([&] { write_file(path, std::string(1000, 'x')); });
    _exit(error.starts_with("cannot write") ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(read_file(path), "old");
  EXPECT_EQ(files(), Names{"a.txt"});
}

TEST_F(Files, ErrorsNameThePathAndTheCause) {
  EXPECT_REFUSED(read_file(folder / "absent"), "absent: No such file");
  EXPECT_REFUSED(read_file(folder), "Is a directory");
  EXPECT_REFUSED(write_file(folder / "absent/a.txt", ""), "absent/a.txt: No such file");
  EXPECT_REFUSED(write_file(folder, ""), "Is a directory");
}

std::string npy_file(const std::string& dict, const std::string& data) {
  return "\x93NUMPY\x01\x00"s + static_cast<char>(dict.size()) + '\0' + dict + data;
}

TEST_F(Npy, WritesTheBytesThatNumPyDoes) {
  write_npy(folder / "a.npy", Tensor::from<int16_t>({2}, {1, -2}));
  std::string dict = "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }";
  dict.resize(117, ' ');
  EXPECT_EQ(read_file(folder / "a.npy"), npy_file(dict + '\n', "\x01\x00\xFE\xFF"s));
}

TEST_F(Npy, KeepsEveryTypeAndShape) {
  for (int code = 0; code <= static_cast<int>(DType::int64); ++code) {
    const auto dtype = static_cast<DType>(code);
    if (dtype == DType::bfloat16) continue;
    for (const Tensor& tensor : {Tensor::random({2, 3, 4}, 1, 0, 100, dtype).permute({2, 0, 1}),
                                 Tensor::full({}, 7, dtype), Tensor::zeros({0, 3}, dtype)}) {
      write_npy(folder / "a.npy", tensor);
      const Tensor read = read_npy(folder / "a.npy");
      EXPECT_EQ(read.dtype(), dtype);
      EXPECT_EQ(read.shape(), tensor.shape());
      EXPECT_EQ(read.to_vector<double>(), tensor.to_vector<double>());
    }
  }
  EXPECT_REFUSED(write_npy(folder / "b.npy", Tensor::zeros({1}, DType::bfloat16)), "bfloat16");
}

TEST_F(Npy, ReadsBigEndianColumnMajorAndUnalignedData) {
  const Tensor read =
      read_npy(put("a.npy", npy_file(R"({"shape":(2L, 3L),"descr":">i2","fortran_order":True})",
                                     "\0\1\0\4\0\2\0\5\0\3\1\0"s)));
  EXPECT_EQ(read.shape(), (Shape{2, 3}));
  EXPECT_EQ(read.to_vector<double>(), (Numbers{1, 2, 3, 4, 5, 256}));
}

TEST_F(Npy, RefusesWhatItCannotReadByName) {
  const auto read = [&](const std::string& type, const std::string& shape) {
    const std::string dict = "{'descr': " + type + ", 'fortran_order': False, 'shape': " + shape;
    read_npy(put("a.npy", npy_file(dict + "}", "12345678")));
  };
  EXPECT_REFUSED(read("'<c8'", "(1,)"), "a.npy: complex64 arrays are not supported");
  EXPECT_REFUSED(read("'<u8'", "(1,)"), "uint64");
  EXPECT_REFUSED(read("'<U2'", "(1,)"), "string");
  EXPECT_REFUSED(read("[('a', '<i4')]", "(2,)"), "structured");
  EXPECT_REFUSED(read("'<f4'", "(100000, 250000)"), "cut short");
  EXPECT_REFUSED(read("'<f4'", "(1,)"), "too long");
  EXPECT_REFUSED(read("'<f4'", "(-2,)"), "negative");
  EXPECT_REFUSED(read("'<f4'", "(4294967296, 4294967296)"), "2^63");
  EXPECT_REFUSED(read("'<f4'", "(1, 1, 1, 1, 1, 1, 1, 1, 2)"), "at most 8 axes");
}

TEST_F(Npy, RefusesEveryTruncation) {
  write_npy(folder / "a.npy", Tensor::zeros({3}));
  const std::string whole = read_file(folder / "a.npy");
  for (size_t size = 0; size < whole.size(); size += 3) {
    EXPECT_REFUSED(read_npy(put("cut.npy", whole.substr(0, size))), "cut.npy: ");
  }
}

TEST_F(Idx, ReadsPlainGzippedAndConcatenatedFiles) {
  const std::string plain = idx_file({2, 3}, "\1\2\3\4\5\xFF");
  for (const std::string& file :
       {plain, gzip(plain), gzip(plain.substr(0, 7)) + gzip(plain.substr(7))}) {
    const Tensor read = read_idx(put("a", file));
    EXPECT_EQ(read.shape(), (Shape{2, 3}));
    EXPECT_EQ(read.to_vector<double>(), (Numbers{1, 2, 3, 4, 5, 255}));
  }
  EXPECT_EQ(read_idx(put("a", "\0\0\x0D\1\0\0\0\1\x3F\xC0\0\0"s)).at({0}), 1.5F);
}

TEST_F(Idx, RefusesAHeaderThatTheDataDoesNotBearOut) {
  const std::string boastful = idx_file({100000, 1000, 1000}, "abc");
  EXPECT_REFUSED(read_idx(put("a", boastful)), "cut short: its header promises 100000x1000x1000");
  EXPECT_REFUSED(read_idx(put("a", gzip(boastful))), "cannot hold");
  EXPECT_REFUSED(read_idx(put("a", gzip(idx_file({4}, "abc")))), "cut short");
  EXPECT_REFUSED(read_idx(put("a", gzip(idx_file({2}, std::string(1 << 20, 0))))), "too long");
  EXPECT_REFUSED(read_idx(put("a", "")), "a: the file is empty");
}

TEST_F(Idx, RefusesCutOrDamagedGzip) {
  std::string packed = gzip(idx_file({100}, std::string(100, 7)));
  for (size_t size = 1; size < packed.size(); ++size) {
    EXPECT_REFUSED(read_idx(put("a.gz", packed.substr(0, size))), "cut short");
  }
  packed[packed.size() - 6] ^= 1;  // In the checksum.
  EXPECT_REFUSED(read_idx(put("a.gz", packed)), "damaged");
}

std::string safetensors_file(const std::string& header, const std::string& data) {
  return static_cast<char>(header.size()) + std::string(7, '\0') + header + data;
}

TEST_F(Safetensors, WritesWhatTheSpecificationSays) {
  write_safetensors(folder / "a", {.tensors = {{"a", Tensor::from<uint8_t>({1}, {9})},
                                               {"b", Tensor::full({}, 1.5)}},
                                   .metadata = {{"k", "v"}}});
  EXPECT_EQ(read_file(folder / "a"),
            safetensors_file(R"({"__metadata__":{"k":"v"},)"
                             R"("a":{"data_offsets":[4,5],"dtype":"U8","shape":[1]},)"
                             R"("b":{"data_offsets":[0,4],"dtype":"F32","shape":[]}}      )",
                             "\0\0\xC0\x3F\x09"s));
}

TEST_F(Safetensors, KeepsTensorsAndMetadata) {
  NamedTensors named{.metadata = {{"network", "a \"b\"\n\u00E9"}}};
  for (int code = 0; code <= static_cast<int>(DType::int64); ++code) {
    const auto dtype = static_cast<DType>(code);
    named.tensors[std::string(name_of(dtype))] =
        Tensor::random({3, code}, code, 0, 50, dtype).permute({1, 0});
  }
  write_safetensors(folder / "a", named);
  const NamedTensors read = read_named_tensors(folder / "a");
  EXPECT_EQ(read.metadata, named.metadata);
  ASSERT_EQ(read.tensors.size(), named.tensors.size());
  for (const auto& [name, tensor] : read.tensors) {
    EXPECT_EQ(name_of(tensor.dtype()), name);
    EXPECT_EQ(tensor.shape(), named.tensors[name].shape());
    EXPECT_EQ(tensor.to_vector<double>(), named.tensors[name].to_vector<double>());
  }
}

TEST_F(Safetensors, RefusesInconsistentHeaders) {
  const auto read = [&](const std::string& header) {
    read_safetensors(put("a", safetensors_file(header, "12345678")));
  };
  const std::string first = R"({"a":{"dtype":"F32","shape":[1],"data_offsets":[0,4]})";
  EXPECT_REFUSED(read(first + "}"), "too long");
  EXPECT_REFUSED(read(first), "not valid JSON");
  EXPECT_REFUSED(read(first + "," + first.substr(1) + "}"), "'a' twice");
  EXPECT_REFUSED(read(first + R"(,"b":{"dtype":"F32","shape":[1],"data_offsets":[2,6]}})"),
                 "overlap");
  EXPECT_REFUSED(read(R"({"a":{"dtype":"F32","shape":[4],"data_offsets":[0,16]}})"), "cut short");
  EXPECT_REFUSED(read(R"({"a":{"dtype":"F32","shape":[4],"data_offsets":[0,8]}})"), "do not span");
  EXPECT_REFUSED(read(R"({"a":{"dtype":"BOOL","shape":[8],"data_offsets":[0,8]}})"), "BOOL");
  EXPECT_REFUSED(read(R"({"a":{"dtype":"F32","shape":[-2],"data_offsets":[0,8]}})"), "sizes");
  EXPECT_REFUSED(read(R"({"a":[[[[[[1]]]]]]})"), "nested");
  EXPECT_REFUSED(read(R"({"a":[]})"), "tensor 'a'");
  EXPECT_REFUSED(read(R"({"__metadata__":{"a":{}}})"), "strings to strings");
  EXPECT_REFUSED(read(R"({"__metadata__":["a"]})"), "strings to strings");
  EXPECT_REFUSED(read(R"({"a":3})"), "tensor 'a'");
  EXPECT_REFUSED(read(R"({"__metadata__":{"a":1}})"), "strings to strings");
}

TEST_F(Npy, ReadsArchivesWithAnyNamesAndRefusesCutOnes) {
  write_npy(folder / "0.weight.npy", Tensor::from({2}, {1, 2}));
  test::pack(folder, "a.npz", {"0.weight.npy"});
  EXPECT_EQ(read_named_tensors(folder / "a.npz").tensors.at("0.weight").to_vector<double>(),
            (Numbers{1, 2}));
  const std::string whole = read_file(folder / "a.npz");
  EXPECT_REFUSED(read_npz(put("cut.npz", whole.substr(0, whole.size() - 30))),
                 "cut.npz: the archive is cut short");
  put("model/data.pkl", "\x80\x02");
  test::pack(folder, "model.pt", {"model"});
  EXPECT_REFUSED(read_named_tensors(folder / "model.pt"), "save_file");
}

}  // namespace
}  // namespace transom
