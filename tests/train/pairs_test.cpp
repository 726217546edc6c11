#include "io/scratch.hpp"
#include "transom/transom.hpp"

namespace transom {
namespace {

constexpr int64_t kCount = 12;
constexpr int64_t kSide = 32;
constexpr int64_t kBlock = 8;

/// Each value of a batch becomes a square.
Tensor enlarged(const Tensor& batch, int64_t scale) {
  const int64_t side = batch.shape()[1] * scale;
  Tensor large = Tensor::empty({batch.shape()[0], side, side, 1}, DType::uint8);
  for (int64_t at = 0; at < scale * scale; ++at)
    large.slice(1, at / scale, side, scale).slice(2, at % scale, side, scale).copy_from(batch);
  return large;
}

/// Blocks of three classes, whose grey levels are 50, 100 and 150.
Pair blocks() {
  const Tensor masks = enlarged(
      Tensor::random({kCount, kSide / kBlock, kSide / kBlock, 1}, 1, 0, 3, DType::uint8), kBlock);
  const Tensor images = masks.clone();
  for (uint8_t& level : std::span(images.data<uint8_t>(), images.elements()))
    level = 50 * (level + 1);
  return {images, masks};
}

TEST(Pairs, AMaskMovesWithItsImageAndIgnoresWhatComesFromOutside) {
  const auto [images, masks] = blocks();
  const Dataset data = Dataset::of_pairs(images, masks, Targets::masks);
  for (const char* changes : {"flip,crop=5", "flip,crop=3,rotate=40,zoom=0.3"}) {
    const Batch batch = Loader(data, {.augmentation = Augmentation::parse(changes)}).batch(0);
    const std::vector<float> pixels = batch.images.to_vector();
    const std::vector<int64_t> classes = batch.targets.to_vector<int64_t>();
    int64_t agreeing = 0;
    for (size_t at = 0; at < pixels.size(); ++at) {
      agreeing += std::abs(255 * pixels[at] - 50 * (classes[at] + 1)) < 25 ? 1 : 0;
      if (pixels[at] == 0) {
        ASSERT_EQ(classes[at], -1) << changes;
      }
    }
    // A turned image is blended along the blocks' edges.
    const bool blends = Augmentation::parse(changes).rotate > 0;
    EXPECT_GE(agreeing, std::ssize(pixels) * (blends ? 95 : 100) / 100) << changes;
    EXPECT_GT(std::ranges::count(classes, -1), 0);
  }
  const Loader tinted(data, {.augmentation = Augmentation::parse("brightness,contrast")});
  EXPECT_EQ(tinted.batch(0).targets.to_vector(), masks.to_vector());
}

TEST(Pairs, ATargetIsCutAndChangedAsItsImageIs) {
  const Tensor images = Tensor::random({kCount, kSide, kSide, 1}, 1, 0, 256, DType::uint8);
  const Dataset data = Dataset::of_pairs(images, enlarged(images, 3), Targets::pictures, {},
                                         {.resize = ImageSize{10, 12}});
  const Loader loader(
      data, {.augmentation = Augmentation::parse("flip,crop=2,brightness"), .random_crops = true});
  const Batch batch = loader.batch(0);
  ASSERT_EQ(batch.targets.shape(), (Shape{kCount, 1, 30, 36}));
  EXPECT_EQ(batch.targets.slice(2, 1, 30, 3).slice(3, 1, 36, 3).to_vector(),
            batch.images.to_vector());
  const Loader cropping(data, {.random_crops = true});
  EXPECT_NE(cropping.batch(0, 0).images.to_vector(), cropping.batch(0, 1).images.to_vector());
  EXPECT_EQ(data.image(0).to_vector(),
            images.slice(0, 0, 1).slice(1, 11, 21).slice(2, 10, 22).to_vector());
}

using PairRuns = test::InScratchFolder;

TEST_F(PairRuns, HaveTheSameBitsOnAnyThreadsAndAfterResuming) {
  const int threads = num_threads();
  const Pair batches = blocks();
  for (const Targets kind : {Targets::masks, Targets::pictures}) {
    const Dataset data =
        Dataset::of_pairs(batches.image, kind == Targets::masks ? batches.target : batches.image,
                          kind, {}, {.resize = ImageSize{28, 28}});
    const auto run = [&](const std::string& name, bool goes_on) {
      const TrainOptions options{.epochs = 2,
                                 .augmentation = {.flip = true, .rotate = 10},
                                 .out = folder / name,
                                 .existing = ExistingRun::resume,
                                 .on_step = [&](const StepReport&) { return goes_on; }};
      TrainResult result;
      do {
        Model model{"Conv2d(4, 3, padding=1)", "BatchNorm2d(4)", "ReLU()", "Conv2d(2, 1)"};
        result = train(model, data, options);
      } while (result.end == TrainResult::End::interrupted);
      const Metrics last = result.history.back().training;
      const std::string state = read_file(options.out / "state.safetensors");
      std::filesystem::remove_all(options.out);
      return std::tuple(state, last.loss, last.iou, last.psnr);
    };
    set_num_threads(1);
    const auto whole = run("whole", true);
    set_num_threads(3);
    EXPECT_TRUE(run("broken", false) == whole);
  }
  set_num_threads(threads);
}

}  // namespace
}  // namespace transom
