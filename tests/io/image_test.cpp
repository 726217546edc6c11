#include "transom/image.hpp"

#include <cmath>
#include <sstream>

#include "io/compress.hpp"
#include "io/scratch.hpp"
#include "support/test_data.hpp"
#include "transom/tensor_files.hpp"

namespace transom {
namespace {

using namespace std::string_literals;
using Pixels = std::vector<uint8_t>;

template <class T>
std::string fingerprint(const Shape& shape, const std::vector<T>& values) {
  const auto* bytes = reinterpret_cast<const Bytef*>(values.data());
  return fmt::format("{} {:08x}", to_string(shape), crc32_z(0, bytes, values.size() * sizeof(T)));
}

/// In the form that record.py writes.
std::string fingerprint_of_file(const std::filesystem::path& path, const std::string& key) {
  if (path.extension() == ".npy" || path.extension() == ".npz") {
    const Tensor array = key.empty() ? read_npy(path) : read_npz(path).tensors.at(key);
    return fingerprint(array.shape(), array.to_vector<double>());
  }
  const Tensor picture = read_image(path);
  if (picture.dtype() == DType::uint8)
    return fingerprint(picture.shape(), picture.to_vector<uint8_t>());
  Pixels upper;
  for (const uint16_t value : picture.to_vector<uint16_t>()) upper.push_back(value >> 8);
  return fingerprint(picture.shape(), upper);
}

TEST(PublicFiles, ReadAsInPillowAndNumPy) {
  const auto root = test::test_data("images");
  if (!root) GTEST_SKIP() << "TRANSOM_TEST_DATA is not set";
  std::istringstream recorded(read_file(TRANSOM_SOURCE_DIR "/tests/io/recorded.txt"));
  int checked = 0;
  for (std::string name, shape, value; recorded >> name >> shape >> value; ++checked) {
    const size_t colon = name.find(':');
    const std::filesystem::path path = root->parent_path() / name.substr(0, colon);
    const std::string key = colon == std::string::npos ? "" : name.substr(colon + 1);
    if (shape == "refused") {
      EXPECT_REFUSED(fingerprint_of_file(path, key), value + " arrays are not supported");
    } else {
      EXPECT_EQ(fingerprint_of_file(path, key), fmt::format("{} {}", shape, value)) << name;
    }
  }
  EXPECT_GT(checked, 200);
}

TEST(PublicFiles, CutJpegsAreRefusedNotFilledWithGrey) {
  const auto root = test::test_data("images/jpeg");
  if (!root) GTEST_SKIP() << "TRANSOM_TEST_DATA is not set";
  for (const char* name : {"hopper_gray.jpg", "made_progressive.jpg", "made_cmyk.jpg"}) {
    const std::string whole = read_file(*root / name);
    for (const size_t size : {size_t{20}, whole.size() / 2, whole.size() - 20}) {
      EXPECT_REFUSED(decode_image(whole.substr(0, size)), "cut short");
    }
    EXPECT_REFUSED(decode_image(whole.substr(0, whole.size() - 200) + "\xFF\xD9"), "premature end");
  }
}

std::string big_endian(uint32_t value) {
  return {char(value >> 24), char(value >> 16), char(value >> 8), char(value)};
}

std::string png_chunk(const std::string& type, const std::string& data) {
  const std::string body = type + data;
  return big_endian(data.size()) + body +
         big_endian(crc32_z(0, reinterpret_cast<const Bytef*>(body.data()), body.size()));
}

constexpr size_t kPngHeaderEnd = 33;

TEST(Png, KeepsEightAndSixteenBitsOfGreyAndColour) {
  for (const DType dtype : {DType::uint8, DType::uint16}) {
    for (const int64_t channels : {1, 3}) {
      const Tensor picture =
          Tensor::random({channels, 5, 7}, 1, 0, 1 << (8 * size_of(dtype)), dtype)
              .permute({1, 2, 0});
      const Tensor read = decode_image(encode_png(picture));
      EXPECT_EQ(read.dtype(), dtype);
      EXPECT_EQ(read.shape(), picture.shape());
      EXPECT_EQ(read.to_vector(), picture.to_vector());
    }
  }
}

TEST(Png, FollowsEachExifOrientation) {
  const std::string png = encode_png(Tensor::from({2, 3, 1}, Pixels{1, 2, 3, 4, 5, 6}));
  const Pixels upright[] = {{1, 2, 3, 4, 5, 6}, {3, 2, 1, 6, 5, 4}, {6, 5, 4, 3, 2, 1},
                            {4, 5, 6, 1, 2, 3}, {1, 4, 2, 5, 3, 6}, {4, 1, 5, 2, 6, 3},
                            {6, 3, 5, 2, 4, 1}, {3, 6, 2, 5, 1, 4}};
  for (char code = 1; code <= 8; ++code) {
    const std::string exif =
        "MM\0*\0\0\0\x08\0\1\x01\x12\0\3\0\0\0\1\0"s + code + std::string(6, 0);
    const Tensor read =
        decode_image(std::string(png).insert(kPngHeaderEnd, png_chunk("eXIf", exif)));
    EXPECT_EQ(read.shape()[0], code >= 5 ? 3 : 2);
    EXPECT_EQ(read.to_vector<uint8_t>(), upright[code - 1]) << int{code};
  }
}

TEST(Png, RefusesCutDamagedAndOversizedFiles) {
  std::string png = encode_png(Tensor::random({4, 4, 3}, 1, 0, 256, DType::uint8));
  for (size_t size = 8; size < png.size(); ++size) {
    EXPECT_REFUSED(decode_image(png.substr(0, size)), "cut short");
  }
  const auto claiming = [&](uint32_t side) {
    return png.substr(0, 8) +
           png_chunk("IHDR", big_endian(side) + big_endian(side) + "\x08\x02\0\0\0"s) +
           png.substr(kPngHeaderEnd);
  };
  EXPECT_REFUSED(decode_image(claiming(10'000)), "cannot hold 10000x10000 pixels");
  EXPECT_REFUSED(decode_image(claiming(1'000'000)), "past the limit");
  EXPECT_REFUSED(decode_image(png.substr(0, kPngHeaderEnd) + big_endian(2'000'000'000) + "eXIf"),
                 "cut short");
  png[png.size() - 25] ^= 1;
  EXPECT_REFUSED(decode_image(png), "cannot decode the PNG");
  EXPECT_REFUSED(decode_image("<svg/>"), "this is no PNG, JPEG");
  EXPECT_REFUSED(encode_png(Tensor::zeros({2, 2, 1})), "uint8 or uint16");
  EXPECT_REFUSED(encode_png(Tensor::zeros({2, 2, 2}, DType::uint8)), "1 or 3 channels");
}

TEST(Pictures, ResizeBlendsNeighbours) {
  const Tensor row = Tensor::from({1, 4, 1}, Pixels{0, 70, 140, 210});
  // Weights of 3:3:1 over the first three pixels, and of 1:3:3 over the last three.
  EXPECT_EQ(resize_picture(row, {1, 2}).to_vector<uint8_t>(), (Pixels{50, 160}));
  const Tensor column = Tensor::from({2, 1, 1}, Pixels{0, 200});
  EXPECT_EQ(resize_picture(column, {4, 1}).to_vector<uint8_t>(), (Pixels{0, 50, 150, 200}));
}

TEST(Pictures, ChangeChannelsAndRange) {
  const Tensor primaries = Tensor::from({1, 3, 3}, Pixels{255, 0, 0, 0, 255, 0, 0, 0, 255});
  EXPECT_EQ(with_channels(primaries, 1).to_vector<uint8_t>(), (Pixels{76, 150, 29}));
  EXPECT_EQ(with_channels(Tensor::from({1, 1, 1}, Pixels{9}), 3).to_vector<uint8_t>(),
            (Pixels{9, 9, 9}));
  EXPECT_EQ(to_unit_range(Tensor::from({2}, Pixels{51, 255})).to_vector(),
            (std::vector{0.2F, 1.0F}));
  EXPECT_EQ(to_unit_range(Tensor::from<uint16_t>({1}, {65535})).at({0}), 1);
}

TEST(PictureGrid, ShadesAsAsked) {
  const auto shades = [](const std::vector<float>& values, Shading shading) {
    return picture_grid(Tensor::from({2, 1, 2}, values), {.shading = shading, .gap = 0})
        .to_vector<uint8_t>();
  };
  EXPECT_EQ(shades({0.2, 0.4, 0.6, NAN}, Shading::natural), (Pixels{51, 102, 153, 0}));
  EXPECT_EQ(shades({-1, 0, 4, INFINITY}, Shading::natural), (Pixels{0, 51, 255, 255}));
  EXPECT_EQ(shades({0, 0.1, 0.2, 0.5}, Shading::shared), (Pixels{0, 51, 102, 255}));
  EXPECT_EQ(shades({0, 0.1, 7, 7}, Shading::per_tile), (Pixels{0, 255, 0, 0}));
}

TEST(PictureGrid, LaysOutTiles) {
  const Tensor maps = Tensor::from({1, 1, 1, 3}, Pixels{1, 2, 3});
  EXPECT_EQ(picture_grid(maps, {.layout = Layout::nhwc}).shape(), (Shape{1, 1, 3}));
  const Tensor grid =
      picture_grid(maps, {.layout = Layout::nhwc, .colour = false, .columns = 2, .zoom = 2});
  ASSERT_EQ(grid.shape(), (Shape{5, 5, 1}));
  EXPECT_EQ(grid.at<uint8_t>({1, 1, 0}), 1);
  EXPECT_EQ(grid.at<uint8_t>({0, 3, 0}), 2);
  EXPECT_EQ(grid.at<uint8_t>({4, 0, 0}), 3);
  EXPECT_EQ(grid.at<uint8_t>({4, 4, 0}), grid.at<uint8_t>({2, 2, 0}));
}

}  // namespace
}  // namespace transom
