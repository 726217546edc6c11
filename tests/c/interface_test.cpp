// The shared library's contracts. test_installed.py compares its answers with ONNX Runtime's.

#include <gmock/gmock.h>

#include <array>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "transom/transom.h"

namespace {

using testing::ElementsAre;
using testing::FloatEq;
using testing::HasSubstr;

using Model = std::unique_ptr<transom_model, void (*)(transom_model*)>;

Model model_of(const std::string& text, const transom_load_options& options = {}) {
  transom_model* model = nullptr;
  EXPECT_EQ(transom_load_bytes(text.data(), text.size(), &options, &model), TRANSOM_OK)
      << transom_last_error();
  return {model, transom_model_free};
}

/// Frees the tensor.
std::vector<float> values_of(transom_tensor& tensor) {
  int64_t count = tensor.data != nullptr ? 1 : 0;
  for (int axis = 0; axis < tensor.rank; ++axis) count *= tensor.shape[axis];
  const auto* first = static_cast<const float*>(tensor.data);
  std::vector<float> values(first, first + count);
  transom_tensor_free(&tensor);
  return values;
}

TEST(CInterface, DescribesPortsAndGivesResultsThatOutliveTheModel) {
  Model model = model_of("MaxPool2d(2)\n", {.threads = 1});
  EXPECT_EQ(transom_input_count(model.get()), 1);
  EXPECT_EQ(transom_output_count(model.get()), 1);
  EXPECT_STREQ(transom_input(model.get(), 0)->name, "input");
  EXPECT_EQ(transom_input(model.get(), 0)->rank, -1);
  EXPECT_EQ(transom_output(model.get(), 1), nullptr);

  std::array<float, 8> values{1, 2, 3, 4, 8, 7, 6, 5};
  transom_tensor tensor{TRANSOM_FLOAT32, 4, {1, 1, 2, 4}, values.data()};
  ASSERT_EQ(transom_run(model.get(), &tensor, 1, &tensor, 1), TRANSOM_OK);
  model.reset();
  EXPECT_THAT(std::vector(tensor.shape, tensor.shape + tensor.rank), ElementsAre(1, 1, 1, 2));
  EXPECT_THAT(values_of(tensor), ElementsAre(8, 6));
  EXPECT_EQ(tensor.data, nullptr);
  transom_tensor_free(&tensor);
}

TEST(CInterface, TellsWhyAModelDoesNotLoad) {
  transom_model* model = nullptr;
  EXPECT_EQ(transom_load("absent.onnx", nullptr, &model), TRANSOM_FILE_NOT_FOUND);
  EXPECT_THAT(transom_last_error(), HasSubstr("absent.onnx"));
  EXPECT_EQ(transom_load(TRANSOM_SOURCE_DIR "/LICENSE", nullptr, &model), TRANSOM_INVALID_MODEL);
  EXPECT_EQ(transom_load_bytes("\x08\xff", 2, nullptr, &model), TRANSOM_INVALID_MODEL);
  EXPECT_EQ(transom_load_bytes("", 0, nullptr, &model), TRANSOM_INVALID_MODEL);
  EXPECT_EQ(transom_load(nullptr, nullptr, &model), TRANSOM_INVALID_ARGUMENT);
  EXPECT_EQ(transom_load_bytes("ReLU()", 6, nullptr, nullptr), TRANSOM_INVALID_ARGUMENT);
  const transom_load_options options{.threads = -1};
  EXPECT_EQ(transom_load_bytes("ReLU()", 6, &options, &model), TRANSOM_INVALID_ARGUMENT);
  EXPECT_EQ(model, nullptr);
}

TEST(CInterface, TellsWhyARunFails) {
  const Model model = model_of("Conv2d(3, 4, 1)\n");
  std::array<float, 4> values{};
  const auto run = [&](transom_tensor input, size_t count = 1) {
    transom_tensor output = input;
    const transom_status status = transom_run(model.get(), &input, count, &output, 1);
    EXPECT_EQ(output.data, nullptr);
    return status;
  };
  EXPECT_EQ(run({TRANSOM_FLOAT32, 4, {1, 4, 1, 1}, values.data()}), TRANSOM_INVALID_INPUT);
  EXPECT_THAT(transom_last_error(), HasSubstr("channels"));
  EXPECT_EQ(run({TRANSOM_FLOAT32, 4, {1, 3, -1, 1}, values.data()}), TRANSOM_INVALID_INPUT);
  EXPECT_EQ(run({TRANSOM_FLOAT32, 4, {1, 3, 1, 1}, values.data()}, 0), TRANSOM_INVALID_ARGUMENT);
  EXPECT_EQ(run({TRANSOM_FLOAT32, 4, {1, 3, 1, 1}, nullptr}), TRANSOM_INVALID_ARGUMENT);
  EXPECT_EQ(run({TRANSOM_FLOAT32, 9, {}, values.data()}), TRANSOM_INVALID_ARGUMENT);
  EXPECT_EQ(run({11, 4, {1, 3, 1, 1}, values.data()}), TRANSOM_INVALID_ARGUMENT);
}

TEST(CInterface, TellsOfAResultBeyondTheMemory) {
  const Model model = model_of("Upsample(scale_factor=1000000)\n");
  float value = 0;
  transom_tensor tensor{TRANSOM_FLOAT32, 4, {1, 1, 1, 1}, &value};
  EXPECT_EQ(transom_run(model.get(), &tensor, 1, &tensor, 1), TRANSOM_OUT_OF_MEMORY)
      << transom_last_error();
}

TEST(CInterface, SetsTheThreads) {
  const int before = transom_num_threads();
  EXPECT_EQ(transom_set_num_threads(3), TRANSOM_OK);
  EXPECT_EQ(transom_set_num_threads(0), TRANSOM_INVALID_ARGUMENT);
  EXPECT_EQ(transom_num_threads(), 3);
  transom_set_num_threads(before);
}

TEST(CInterface, ThreadsShareAModelButNotTheirMessages) {
  const Model model = model_of("AdaptiveMaxPool2d(1)\n");
  std::vector<std::jthread> threads;
  for (int width = 1; width <= 4; ++width) {
    threads.emplace_back([&model, width] {
      EXPECT_STREQ(transom_last_error(), "");
      transom_set_num_threads(-width);
      std::array<float, 4> values{1, 2, 3, 4};
      for (int round = 0; round < 20; ++round) {
        transom_tensor tensor{TRANSOM_FLOAT32, 4, {1, 1, 1, width}, values.data()};
        EXPECT_EQ(transom_run(model.get(), &tensor, 1, &tensor, 1), TRANSOM_OK);
        EXPECT_THAT(values_of(tensor), ElementsAre(width));
      }
      EXPECT_THAT(transom_last_error(), HasSubstr(std::to_string(-width)));
    });
  }
}

TEST(CInterface, LetterboxesRowsWithGapsFromTheBottomUp) {
  const Model model = model_of("Conv2d(3, 4, 1)\n");
  // Two rows of one BGRA pixel, six bytes apart.
  const std::array<uint8_t, 10> bytes{2, 2, 3, 0, 99, 99, 4, 5, 6, 0};
  transom_pixels pixels{&bytes[6], 2, 1, -6, TRANSOM_BGRA};
  const std::array<float, 3> deviation{1 / 255.0F, 1 / 255.0F, 2 / 255.0F};
  const uint8_t border = 8;
  const transom_pixel_options options{.height = 4,
                                      .width = 1,
                                      .deviation = deviation.data(),
                                      .border = &border,
                                      .fit = TRANSOM_FIT_LETTERBOX};
  transom_tensor input;
  transom_placement at;
  ASSERT_EQ(transom_prepare_pixels(model.get(), &pixels, &options, &input, &at), TRANSOM_OK);
  EXPECT_THAT(values_of(input),
              testing::Pointwise(FloatEq(), {8, 6, 3, 8, 8, 5, 2, 8, 4, 2, 1, 4}));
  EXPECT_THAT(at, testing::FieldsAre(1, 1, 0, 1));

  pixels.row_stride = 3;
  EXPECT_EQ(transom_prepare_pixels(model.get(), &pixels, nullptr, &input, nullptr),
            TRANSOM_INVALID_ARGUMENT);
  EXPECT_THAT(transom_last_error(), HasSubstr("row_stride"));
}

}  // namespace
