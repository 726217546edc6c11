#include "cli/command.hpp"
#include "transom/image.hpp"
#include "transom/tensor_files.hpp"

namespace transom {
namespace {

using RunCommand = test::WithCommand;
using Pixels = std::vector<uint8_t>;

TEST_F(RunCommand, GivesTensorFlowsWorkedExamples) {
  const auto pool = [&](int ksize, int stride, const char* padding) {
    return result_of(fmt::format(
        R"~("tf.nn.max_pool(x, [1,{0},{0},1], strides=[1,{1},{1},1], padding='{2}')" 1x4x7x2)~",
        ksize, stride, padding));
  };
  EXPECT_EQ(pool(2, 1, "SAME"),
            "9 10 11 12 13 14 14 | 37 38 39 40 41 42 42 ; "
            "16 17 18 19 20 21 21 | 44 45 46 47 48 49 49 ; "
            "23 24 25 26 27 28 28 | 51 52 53 54 55 56 56 ; "
            "23 24 25 26 27 28 28 | 51 52 53 54 55 56 56");
  EXPECT_EQ(pool(1, 2, "SAME"), "1 3 5 7 | 29 31 33 35 ; 15 17 19 21 | 43 45 47 49");
  EXPECT_EQ(pool(2, 3, "SAME"), "9 12 14 | 37 40 42 ; 23 26 28 | 51 54 56");
  EXPECT_EQ(pool(2, 3, "VALID"), "9 12 | 37 40");
  EXPECT_EQ(result_of(R"~("tf.nn.max_pool(x, [1,1,1,2], [1,1,1,2], 'SAME')" 1x2x2x6)~"),
            "5 6 | 13 14 | 21 22 ; 7 8 | 15 16 | 23 24");
}

TEST_F(RunCommand, GivesPyTorchsWorkedExamplesFromArgumentFileAndPipe) {
  const std::string typed = "'1 2 0 3 1; 0 1 2 3 1; 1 2 1 0 0; 5 2 3 1 1; 2 1 0 1 1'";
  put("m.csv", "1,2,0,3,1\r\n0,1,2,3,1\r\n1,2,1,0,0\r\n5,2,3,1,1\r\n2,1,0,1,1\r\n");
  for (const std::string& input : {typed, std::string("m.csv"), std::string("- <m.csv")}) {
    EXPECT_EQ(result_of("'MaxPool2d(3, ceil_mode=True)' " + input), "2 3 ; 5 1");
    EXPECT_EQ(result_of("'MaxPool2d(3, ceil_mode=False)' " + input), "2");
  }
}

TEST_F(RunCommand, CountsThroughChannelsAndThenImagesInEitherLayout) {
  const std::string counted = "image 0: ; 1 2 | 3 4 ; ; image 1: ; 5 6 | 7 8";
  EXPECT_EQ(result_of("'MaxPool2d(1)' 2x2x1x2"), counted);
  EXPECT_EQ(result_of(R"~("tf.nn.avg_pool(x, 1, 1, 'VALID')" 2x1x2x2)~"), counted);
}

TEST_F(RunCommand, KeepsWholeNumbersForMaxPoolingOnlyAndTheTypeOfAnArray) {
  write_npy(folder / "half.npy", Tensor::full({2, 2}, 1, DType::float16));
  const auto type_from = [&](const std::string& arguments) {
    EXPECT_EQ(result_of(arguments + " -o out.npy"), "");
    return name_of(read_npy(folder / "out.npy").dtype());
  };
  EXPECT_EQ(type_from("'MaxPool2d(2)' 1x1x2x2"), "int64");
  EXPECT_EQ(type_from("'MaxPool2d(2)' '1 2; 3 4'"), "int64");
  EXPECT_EQ(type_from("'MaxPool2d(2)' '1 2; 3 4.5'"), "float32");
  EXPECT_EQ(type_from("'AvgPool2d(2)' '1 2; 3 4'"), "float32");
  EXPECT_EQ(type_from("'AvgPool2d(2)' half.npy"), "float16");
}

TEST_F(RunCommand, TakesTypedWeightsAsOneFilterInEitherDialect) {
  const std::string numbers = " '1 2 3; 4 5 6' --weights '1 10; 100 1000'";
  EXPECT_EQ(result_of("'F.conv2d(x, w, b)' --bias 0.5" + numbers), "5421.5 6532.5");
  EXPECT_EQ(result_of(R"~("tf.nn.conv2d(x, w, 1, 'VALID')")~" + numbers), "5421 6532");
}

TEST_F(RunCommand, DrawsRandomWeightsFromTheSeed) {
  const std::string arguments = "'F.conv2d(x, w, b)' 1x2x3x3 --weights 4x2x3x3 --bias 4";
  EXPECT_EQ(result_of(arguments), result_of(arguments + " --seed 0"));
  EXPECT_NE(result_of(arguments), result_of(arguments + " --seed 1"));
}

TEST_F(RunCommand, UnpoolsWithTheIndicesThatItSaved) {
  const std::string pool = "'MaxPool2d(2, return_indices=True)' '1. 2; 4 3'";
  EXPECT_EQ(result_of(pool), "4 ; indices: ; 2");
  EXPECT_EQ(result_of(pool + " -o max.txt --save-indices at.npy"), "");
  EXPECT_EQ(result_of("'MaxUnpool2d(2)' max.txt --indices at.npy"), "0 0 ; 4 0");
}

TEST_F(RunCommand, PoolsAPictureToAPicture) {
  write_png(folder / "in.png", Tensor::from({1, 2, 3}, Pixels{10, 200, 30, 40, 50, 61}));
  for (const char* call : {"'MaxPool2d((1, 2))'", R"~("tf.nn.max_pool(x, [1,2], 1, 'VALID')")~"}) {
    result_of(fmt::format("{} in.png -o out.PNG", call));
    EXPECT_EQ(read_image(folder / "out.PNG").to_vector<uint8_t>(), (Pixels{40, 200, 61}));
  }
}

TEST_F(RunCommand, RepeatsGreyForWeightsWithThreeChannels) {
  write_png(folder / "grey.png", Tensor::full({1, 1, 1}, 255, DType::uint8));
  EXPECT_EQ(result_of("'MaxPool2d(1)' grey.png"), "1");
  EXPECT_EQ(result_of("'F.conv2d(x, w)' grey.png --weights '[[[[1]], [[2]], [[4]]]]'"), "7");
  EXPECT_EQ(result_of("'MaxPool2d(1)' grey.png --resize 1x2 --mean 0.5 --std 0.25"), "2 2");
}

TEST_F(RunCommand, SummarisesALargeResultAndWritesAllOfItAsText) {
  EXPECT_TRUE(
      result_of("'MaxPool2d(1)' 100x100").starts_with("1x1x100x100 int64, min 1, max 10000"));
  result_of("'AvgPool2d(1)' '0.1 2; 3 1e-7' -o out.csv");
  EXPECT_EQ(read_file(folder / "out.csv"), "0.1,2\n3,1e-07\n");
}

TEST_F(RunCommand, PrintsTheShapesOfADataSetsBatchesAndJoinsTheirResults) {
  put("dataset/cifar-10-batches-bin/test_batch.bin", test::cifar_file(130));
  const std::string arguments = "'MaxPool2d(3, ceil_mode=True)' ./dataset ";
  EXPECT_EQ(run(arguments + "--batch-size 64 --batches 2 --logdir logs").out,
            "batch 1: 64x3x32x32 -> 64x3x11x11\nbatch 2: 64x3x32x32 -> 64x3x11x11\n");
  EXPECT_TRUE(files().rbegin()->starts_with("logs/events.out.tfevents."));
  EXPECT_TRUE(result_of(arguments + "-o all.npy").ends_with("batch 3: 2x3x32x32 -> 2x3x11x11"));
  const Tensor all = read_npy(folder / "all.npy");
  ASSERT_EQ(all.shape(), (Shape{130, 3, 11, 11}));
  for (const int64_t i : {0, 64, 129}) EXPECT_EQ(all.at({i, 2, 10, 10}), (i + 2) / 255.0F);
  expect_refusal(arguments + "--split train", "no train split");
}

TEST_F(RunCommand, TakesAnIdxFileAsPictures) {
  put("digits", test::idx_file({3, 1, 1}, "\xFF\x33\x66"));
  EXPECT_EQ(result_of("'MaxPool2d(1)' digits"),
            "image 0: ; 1 ; ; image 1: ; 0.2 ; ; image 2: ; 0.4");
  EXPECT_EQ(result_of("'MaxPool2d(1)' digits --batch-size 2"),
            "batch 1: 2x1x1x1 -> 2x1x1x1 ; batch 2: 1x1x1x1 -> 1x1x1x1");
}

TEST_F(RunCommand, PreviewsAugmentationAsVariationsOfOnePicture) {
  write_png(folder / "in.png", Tensor::from({1, 2, 1}, Pixels{10, 200}));
  result_of("'MaxPool2d(1)' in.png --augment flip --batch-size 16 --preview grid.png");
  const Tensor grid = read_image(folder / "grid.png");
  ASSERT_EQ(grid.shape(), (Shape{7, 11, 1}));
  const Pixels left = grid.slice(0, 0, 7, 2).slice(1, 0, 11, 3).to_vector<uint8_t>();
  EXPECT_EQ(std::set(left.begin(), left.end()), (std::set<uint8_t>{10, 200}));
}

TEST_F(RunCommand, RefusesBadInputWithStatusOne) {
  put("cut.npy", "\x93NUMPY\x01");
  put("empty.png", "");
  put("ragged.txt", "1 2\n3\n");
  const std::string pool = "'MaxPool2d(2)' ";
  expect_refusal(pool + "absent.npy", "absent.npy: no such file");
  expect_refusal(pool + "'2024 run.npy'", "no such file");
  expect_refusal(pool + "cut.npy", "cut.npy: the file is cut short");
  expect_refusal(pool + "empty.png", "empty.png: the file is empty");
  expect_refusal(pool + "ragged.txt", "ragged.txt: line 2");
  expect_refusal(pool + "'1 2; 3 x'", "'x' is not a number");
  expect_refusal(pool + "1x1x1000000x1000000", "memory");
  expect_refusal(pool + "1x99999999999999999999", "overflows");
  expect_refusal(pool + "4x4 -o out.gif", "must end in .npy");
  expect_refusal(pool + "4x4 -o absent/out.npy", "absent/out.npy: No such file");
  expect_refusal(pool + "4x4 -o a.png --preview ./a.png", "two outputs");
  expect_refusal(pool + "4x4 --augment flip", "--augment needs");
  expect_refusal(pool + "4x4 --save-indices at.npy", "return_indices=True");
  expect_refusal(pool + "4x4 >/dev/full", "standard output");
  expect_refusal(pool + "cifar10", "add --download");
  expect_refusal("'MaxPol2d(2)' 4x4", "MaxPool2d");
}

TEST_F(RunCommand, RunsOnAGpuOrSaysThatThereIsNone) {
  const std::string arguments = "'AvgPool2d(2)' 2x4 --device cuda";
  if (cuda_device_count() > 0) {
    EXPECT_EQ(result_of(arguments), "3.5 5.5");
  } else {
    const test::Outcome refused = run(arguments);
    EXPECT_EQ(refused.status, 1);
    EXPECT_THAT(refused.err, testing::ContainsRegex("no CUDA back end|no GPU can be used"));
  }
}

TEST_F(RunCommand, NamesTheFirstBadImageOnAnyNumberOfThreads) {
  const std::string good = encode_png(Tensor::zeros({64, 64, 3}, DType::uint8));
  for (int i = 10; i < 42; ++i) put(fmt::format("images/{}.png", i), i < 25 ? good : "bad");
  for (const char* threads : {"1", "2", "5"}) {
    expect_refusal(fmt::format("'MaxPool2d(2)' images --threads {}", threads), "images/25.png");
  }
}

TEST_F(RunCommand, RefusesBadUsageWithStatusTwo) {
  for (const char* arguments : {"", "'MaxPool2d(2)'", "'MaxPool2d(2)' 4x4 --unknown",
                                "'MaxPool2d(2)' 4x4 --batch-size 0"}) {
    EXPECT_EQ(run(arguments).status, 2) << arguments;
  }
}

TEST_F(RunCommand, AFailureHarmsNoFile) {
  put("out.npy", "precious");
  expect_refusal("'MaxPool2d(9)' 4x4 -o out.npy --logdir logs --preview new.png", "9");
  put("images/a/1.png", encode_png(Tensor::zeros({2, 2, 3}, DType::uint8)));
  put("images/b/2.png", "not a picture");
  const std::set<std::string> before = files();
  const test::Outcome late = run("'MaxPool2d(2)' images --batch-size 1 -o out.npy");
  EXPECT_EQ(late.status, 1);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "images/b/2.png", late.err);
  EXPECT_EQ(files(), before);
  EXPECT_EQ(read_file(folder / "out.npy"), "precious");
}

}  // namespace
}  // namespace transom
