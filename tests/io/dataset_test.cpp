#include "transom/dataset.hpp"

#include "io/compress.hpp"
#include "io/scratch.hpp"
#include "support/test_data.hpp"
#include "transom/tensor_files.hpp"

namespace transom {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using test::cifar_file;
using test::gzip;
using test::idx_file;
using Labels = std::vector<int64_t>;
using Names = std::vector<std::string>;
using Pixels = std::vector<uint8_t>;

Labels labels_of(const Dataset& dataset) {
  Labels labels;
  for (int64_t i = 0; i < dataset.size(); ++i) labels.push_back(dataset.label(i));
  return labels;
}

Pixels corner_of(const Tensor& picture) {
  return picture.slice(0, 0, 1).slice(1, 0, 1).to_vector<uint8_t>();
}

/// A dict with one image of the value 5 and a label, as Python 2 pickles it.
std::string pickled_batch(const std::string& label_key, char label) {
  return "\x80\x02}q\x01(U\x04"s
         "data"
         "cnumpy.core.multiarray\n_reconstruct\nq\x02"
         "cnumpy\nndarray\nK\0\x85U\x01"
         "b\x87R(K\x01K\x01M\0\x0C\x86"
         "cnumpy\ndtype\nU\x02u1K\0K\x01\x87R(K\x03U\x01|NNNJ\xFF\xFF\xFF\xFFK\0tb\x89T\0\x0C\0\0" +
         std::string(3072, 5) + "tbU" + static_cast<char>(label_key.size()) + label_key + "](K" +
         label + "eu.";
}

class Datasets : public test::InScratchFolder {
 protected:
  Dataset open(const std::string& path = "", const std::string& split = "test") const {
    return Dataset::open(folder / path, {.split = split});
  }

  void put_mnist(const std::string& place) const {
    put(place + "/t10k-images-idx3-ubyte", idx_file({2, 1, 2}, "\1\2\3\4"));
    put(place + "/t10k-labels-idx1-ubyte", idx_file({2}, "\7\2"));
  }

  void put_image(const std::string& name, uint8_t level, const Shape& shape = {2, 2, 3}) const {
    put(name, encode_png(Tensor::full(shape, level, DType::uint8)));
  }
};

TEST_F(Datasets, MnistIsFoundFromEveryLevel) {
  put_mnist("MNIST/MNIST/raw");
  put("MNIST/processed/test.pt", "old");
  put("notes/test", "not CIFAR");
  put_image("preview.png", 0);
  for (const char* path :
       {"", "MNIST", "MNIST/MNIST/raw/", "MNIST/MNIST/raw/t10k-images-idx3-ubyte"}) {
    const Dataset mnist = open(path);
    EXPECT_EQ(mnist.name(), "MNIST");
    EXPECT_EQ(labels_of(mnist), (Labels{7, 2}));
    EXPECT_EQ(mnist.image(1).shape(), (Shape{1, 2, 1}));
    EXPECT_EQ(mnist.image(1).to_vector<uint8_t>(), (Pixels{3, 4}));
  }
  EXPECT_REFUSED(open("", "train"), "has no train split, only: test");
  EXPECT_REFUSED(open("", "dev"), "train, test or val");
}

TEST_F(Datasets, MnistMayBeGzippedAndSpelledOtherwise) {
  put("FashionMNIST/train-images-idx3-ubyte", "");
  put("FashionMNIST/train-images-idx3-ubyte.gz", gzip(idx_file({1, 1, 1}, "\x09")));
  put("FashionMNIST/train-labels-idx1-ubyte/Train-Labels.idx1-ubyte", idx_file({1}, "\1"));
  const Dataset fashion = open("", "Training");
  EXPECT_EQ(fashion.class_names().at(fashion.label(0)), "Trouser");
  EXPECT_EQ(corner_of(fashion.image(0)), Pixels{9});
}

TEST_F(Datasets, KerasArraysAreRead) {
  write_npy(folder / "x_test.npy", Tensor::full({2, 3, 3}, 8, DType::uint8));
  write_npy(folder / "y_test.npy", Tensor::from<uint8_t>({2}, {4, 9}));
  test::pack(folder, "mnist.npz", {"x_test.npy", "y_test.npy"});
  EXPECT_TRUE(Dataset::recognises(folder / "mnist.npz"));
  EXPECT_EQ(labels_of(open()), (Labels{4, 9}));
  EXPECT_EQ(corner_of(open("mnist.npz").image(1)), Pixels{8});
  EXPECT_REFUSED(open("", "train"), "needs the arrays x_train and y_train");
}

TEST_F(Datasets, OwnArraysMayHaveMoreClassesAndOtherArraysBesideThem) {
  write_npy(folder / "x_test.npy", Tensor::zeros({1, 3, 3}, DType::uint8));
  write_npy(folder / "y_test.npy", Tensor::from<uint8_t>({1}, {46}));
  put("names.npy", "not an array of numbers");
  test::pack(folder, "emnist.npz", {"x_test.npy", "y_test.npy", "names.npy"});
  EXPECT_EQ(labels_of(open("emnist.npz")), Labels{46});
}

TEST_F(Datasets, MismatchedMnistFilesAreNamed) {
  put_mnist(".");
  put("t10k-labels-idx1-ubyte", idx_file({3}, "\1\2\3"));
  EXPECT_REFUSED(open(), "t10k-images-idx3-ubyte has 2 images, but");
  put("t10k-labels-idx1-ubyte", idx_file({2}, "\1\x0A"));
  EXPECT_REFUSED(open(), "t10k-labels-idx1-ubyte: image 1 has the label 10");
  put("t10k-labels-idx1-ubyte", "");
  EXPECT_REFUSED(open(), "t10k-labels-idx1-ubyte: the file is empty");
  fs::remove(folder / "t10k-labels-idx1-ubyte");
  EXPECT_REFUSED(open(), "the file with the labels is missing");
}

TEST_F(Datasets, CifarBatchesAreJoinedInOrder) {
  put("cifar-10-batches-bin/data_batch_2.bin", cifar_file(3));
  put("cifar-10-batches-bin/data_batch_1.bin", cifar_file(2));
  put("cifar-10-batches-bin/batches.meta.txt", "\uFEFFa\r\nb\r\nc\nd\ne\nf\ng\nh\ni\nj\n\n");
  const Dataset cifar = open("", "train");
  EXPECT_EQ(labels_of(cifar), (Labels{0, 1, 0, 1, 2}));
  EXPECT_EQ(cifar.class_names().front(), "a");
  EXPECT_EQ(cifar.image(4).shape(), (Shape{32, 32, 3}));
  EXPECT_EQ(corner_of(cifar.image(4)), (Pixels{2, 3, 4}));
  EXPECT_EQ(open("cifar-10-batches-bin/data_batch_2.bin").size(), 3);

  put("cifar-10-batches-bin/test_batch.bin", cifar_file(2).substr(0, 5000));
  EXPECT_REFUSED(open(), "test_batch.bin: the file is cut short");
  put("cifar-10-batches-bin/test_batch.bin", cifar_file(1).replace(0, 1, "\x0B"));
  EXPECT_REFUSED(open(), "test_batch.bin: image 0 has the label 11");
}

TEST_F(Datasets, Cifar100TakesTheFineLabels) {
  put("a/cifar-100-binary/test.bin", "\x13\x63" + std::string(3072, 6));
  put("b/cifar-100-python/test", pickled_batch("fine_labels", 98));
  EXPECT_EQ(labels_of(open("a")), Labels{99});
  EXPECT_EQ(labels_of(open("b")), Labels{98});
  EXPECT_EQ(open("b").name(), "CIFAR-100");
  EXPECT_EQ(corner_of(open("a").image(0)), (Pixels{6, 6, 6}));
}

TEST_F(Datasets, ArchivesAreReadInPlaceAndYieldToTheirUnpackedCopy) {
  put("cifar-10-batches-py/test_batch", pickled_batch("labels", 3));
  test::pack(folder, "cifar-10-python.tar.gz", {"cifar-10-batches-py"});
  EXPECT_EQ(labels_of(open("cifar-10-python.tar.gz")), Labels{3});
  EXPECT_EQ(corner_of(open().image(0)), (Pixels{5, 5, 5}));
  EXPECT_EQ(files(), std::set{"cifar-10-python.tar.gz"s});

  const std::string whole = read_file(folder / "cifar-10-python.tar.gz");
  put("cifar-10-python.tar.gz", whole.substr(0, whole.size() / 2));
  EXPECT_REFUSED(open(), "cifar-10-python.tar.gz: the archive is cut short");
  put("cifar-10-batches-py-target/cifar-10-batches-py/test_batch", pickled_batch("labels", 4));
  EXPECT_EQ(labels_of(open()), Labels{4});
}

TEST_F(Datasets, PicklesRunNothingAndMustBeWhole) {
  put("test_batch",
      "\x80\x02"
      "cos\ngetcwd\n)R.");
  EXPECT_REFUSED(open(), "test_batch: the pickle asks to run os.getcwd");
  put("test_batch", "\x80\x02}T\xFF\xFF\xFF\x7F");
  EXPECT_REFUSED(open(), "cut short");
  put("test_batch",
      "\x80\x02]q\x01h\x01"
      "a.");  // A list that holds itself.
  EXPECT_REFUSED(open(), "holds no dict");
  const std::string whole = pickled_batch("labels", 3);
  for (size_t size = 0; size < 150; size += 7) {
    put("test_batch", whole.substr(0, size));
    EXPECT_REFUSED(open(), size == 0 ? "empty" : "cut short");
  }
  put("test_batch", whole);
  put("batches.meta",
      "\xFF\xFE\x80\x02}U\x0Blabel_names]("
      "U\x01xq\x01h\x01h\x01h\x01h\x01h\x01h\x01h\x01h\x01U\x01zes.");
  EXPECT_EQ(open().class_names().back(), "z");
}

TEST_F(Datasets, TwoOrNoneAreReportedWithWhatWasFound) {
  EXPECT_REFUSED(open(), "found no files");
  put("notes.txt", "");
  EXPECT_REFUSED(open(), "found notes.txt");
  EXPECT_REFUSED(open("notes.txt"), "notes.txt is no data set");
  put_mnist("MNIST/raw");
  put("cifar-10-batches-bin/test_batch.bin", cifar_file(1));
  EXPECT_REFUSED(open(), "holds 2 data sets");
  EXPECT_REFUSED(open(), "cifar-10-batches-bin (CIFAR-10)");
  put_image("pets/cat/1.png", 1);
  put_image("pets/dog/1.png", 2);
  EXPECT_REFUSED(open(), "pets (a folder of images)");
  EXPECT_REFUSED(open("absent"), "No such file");
}

TEST_F(Datasets, ImageFoldersHaveAClassForEachSubFolder) {
  put_image("pets/dog/a.PNG", 3, {2, 2, 1});
  put_image("pets/cat/young/a.png", 2);
  put_image("pets/cat/z.Jpeg", 1);
  put_image("pets/overview.png", 0);
  for (const char* stray : {"pets/.DS_Store", "pets/cat/._z.jpeg", "pets/dog/Thumbs.db",
                            "pets/.ipynb_checkpoints/a.png", "pets/__MACOSX/a.png"}) {
    put(stray, "junk");
  }
  fs::create_directory_symlink("..", folder / "pets/dog/circle");
  const auto expect_pets = [](const Dataset& pets) {
    EXPECT_EQ(pets.class_names(), (Names{"cat", "dog"}));
    ASSERT_EQ(labels_of(pets), (Labels{0, 0, 1}));
    for (int i = 0; i < 3; ++i) EXPECT_EQ(corner_of(pets.image(i)), Pixels(3, i + 1));
  };
  expect_pets(open());
  expect_pets(open("pets"));
  EXPECT_EQ(labels_of(open("pets/dog/../cat")), (Labels{-1, -1}));
  test::pack(folder, "pets.zip", {"pets"});
  expect_pets(open("pets.zip"));
}

TEST_F(Datasets, ImageFoldersKeepClassNumbersAcrossSplits) {
  put_image("Train/cat/1.png", 1);
  put_image("Train/dog/1.png", 2);
  put_image("valid/dog/1.png", 3);
  EXPECT_EQ(labels_of(open("", "train")), (Labels{0, 1}));
  EXPECT_EQ(labels_of(open("", "val")), Labels{1});
  EXPECT_REFUSED(open(), "has no test split, only: Train, valid");
  EXPECT_EQ(open("Train").split(), "");
}

TEST_F(Datasets, ImagesAreDecodedOnDemandAndBadOnesNamed) {
  put_image("a/1.png", 10);
  put_image("a/2.png", 20, {4, 6, 3});
  put("b/3.png", "\x89PNG\r\n");
  EXPECT_REFUSED(open().image(1), "a/2.png is 4x6, but");
  EXPECT_REFUSED(open().image(2), "b/3.png: cannot decode the PNG: the file is cut short");
  const Tensor resized = Dataset::open(folder, {.resize = ImageSize{3, 5}}).image(1);
  EXPECT_EQ(resized.shape(), (Shape{3, 5, 3}));
  EXPECT_EQ(corner_of(resized), (Pixels{20, 20, 20}));
  put("b/4.webp", "RIFF");
  const DatasetSurvey survey = Dataset::open(folder, {.resize = ImageSize{2, 2}}).survey();
  EXPECT_EQ(labels_of(survey.readable), (Labels{0, 0}));
  EXPECT_THAT(survey.faults, testing::ContainsRegex("2 of 4 pictures.*3.png.*4.webp"));
  EXPECT_THAT(survey.stretching, testing::HasSubstr("a/2.png from 4x6"));
}

TEST(Dataset, SubsetsSelectWithoutCopying) {
  const Dataset all(Tensor::from<uint8_t>({3, 1, 1}, {10, 11, 12}), {0, 1, 4});
  EXPECT_EQ(all.class_names().size(), 5);
  const Dataset part = all.subset({2, 0, 1}).subset({0, 1});
  EXPECT_EQ(labels_of(part), (Labels{4, 0}));
  EXPECT_EQ(part.image(0).raw_data(), all.image(2).raw_data());
  EXPECT_EQ(corner_of(part.with_channels(3).image(0)), (Pixels{12, 12, 12}));
  EXPECT_REFUSED(part.image(2), "no image 2 in a set of 2");
  EXPECT_REFUSED(Dataset(Tensor::zeros({3, 1, 1})), "must be uint8");
  EXPECT_REFUSED(Dataset(Tensor::zeros({3, 1, 1}, DType::uint8), {1}), "1 labels for 3 images");
}

TEST(PublicFiles, BothVersionsOfCifarHoldTheSameImages) {
  const auto root = test::test_data("cifar10");
  if (!root) GTEST_SKIP() << "TRANSOM_TEST_DATA is not set";
  const Dataset binary = Dataset::open(*root / "cifar-10-batches-bin", {.split = "test"});
  const Dataset pickled = Dataset::open(*root / "cifar-10-batches-py", {.split = "test"});
  EXPECT_EQ(pickled.class_names(), binary.class_names());
  EXPECT_EQ(pickled.class_names().at(pickled.label(0)), "cat");
  ASSERT_EQ(labels_of(pickled), labels_of(binary));
  EXPECT_EQ(pickled.image(999).to_vector<uint8_t>(), binary.image(999).to_vector<uint8_t>());
}

TEST(PublicFiles, MnistStartsWithItsKnownDigits) {
  const auto root = test::test_data("mnist");
  if (!root) GTEST_SKIP() << "TRANSOM_TEST_DATA is not set";
  const Dataset mnist = Dataset::open(*root, {.split = "test"});
  EXPECT_EQ(mnist.size(), 10'000);
  EXPECT_EQ(labels_of(mnist.subset({0, 1, 2, 3, 4})), (Labels{7, 2, 1, 0, 4}));
}

}  // namespace
}  // namespace transom
