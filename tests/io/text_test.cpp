#include <cmath>
#include <limits>

#include "io/class_names.hpp"
#include "io/scratch.hpp"
#include "io/strings.hpp"
#include "transom/tensor_text.hpp"

namespace transom {
namespace {

using Numbers = std::vector<double>;

void expect_matrix(std::string_view text, const Shape& shape, const Numbers& values, DType dtype) {
  SCOPED_TRACE(text);
  Tensor read;
  ASSERT_EQ(test::refusal([&] { read = parse_matrix(text); }), "accepted");
  EXPECT_EQ(read.shape(), shape);
  EXPECT_EQ(read.to_vector<double>(), values);
  EXPECT_EQ(read.dtype(), dtype);
}

TEST(ParseMatrix, ReadsEverySpellingOfWholeNumbers) {
  for (const char* text : {
           "1 2 3; 4 -5 6",
           "1,2,3;4,-5,6;",
           "1, 2, 3 ; 4, -5, +6",
           "1 2 3\n4 -5 6",
           "  1   2   3 ;\n  4  -5   6 ;\n",
           "1,2,3\r\n4,-5,6\r\n,,\r\n",
           "Title,,\n,,\n1,2,3\n4,-5,6",
           "a,b,c,\n1,2,3,\n4,-5,6,",
           "1,2,3,\n4,-5,6",
           "1, 2, 3,\n4, -5, 6,",
           "1 2 3\n\t\n4 -5 6\t",
           "1\t2\t3\t# first\n4\t-5\t6\t# second",
           "1;2;3\r4;-5;6\r",
           "1; 2; 3;\n4; -5; 6;\n",
           "1\t2\t3\n\n4\t-5\t6\n\n",
           "\uFEFF1\u00A02 3\n4 \u22125 6",
           "\"1\",\"2\",\"3\"\n\"4\",\"-5\",\"6\"",
           ",a,b,c\n,1,2,3\n,4,-5,6",
           "a,b,c\n1,2,3\n4,-5,6",
           "Table 1\n\nx [cm];y [cm];z [cm]\n1;2;3\n4;-5;6",
           "sep=;\n1;2;3\n4;-5;6",
           "# saved on 2024-01-02\n1 2 3 # first\n4 -5 6",
           "[[1, 2, 3], [4, -5, 6]]",
           "[[ 1  2  3]\n [ 4 -5  6]]",
           "[1, 2, 3],\n[4, -5, 6],",
           "((1, 2, 3), (4, -5, 6))",
           "x = np.array([[1, 2, 3],\n  [4, -5, 6]])  # input",
           "input = torch.tensor([[1,2,3],[4,-5,6]], dtype=torch.int64)",
           "tf.Tensor(\n[[ 1  2  3]\n [ 4 -5  6]], shape=(2, 3), dtype=int32)",
           "tf.constant([1, 2, 3, 4, -5, 6], shape=[2, 3])",
           "1\t2\t3\t# first\n4\t-5\t6",
           "[1 2 3; 4 -5 6]",
           "[1, 2, 3\n 4, -5, 6]",
           "A = [1 2 3\n     4 -5 6];",
       }) {
    expect_matrix(text, {2, 3}, {1, 2, 3, 4, -5, 6}, DType::int64);
  }
}

TEST(ParseMatrix, ReadsEverySpellingOfFractions) {
  for (const char* text : {
           "0.5 2; -1.25 1e3",
           ".5,2.\n-1.25,1E+03",
           "0,5;2\n-1,25;1000",
           "0,5\t2\n-1,25\t1000",
           "0,5 2\n-1,25 1000",
           "0.5\t2.000\n-1.250\t1000",
           "\"0,5\",2\n\"-1,25\",1000",
           "tensor([[ 5.0000e-01,  2.0000e+00],\n [-1.2500e+00,  1.0000e+03]])",
       }) {
    expect_matrix(text, {2, 2}, {0.5, 2, -1.25, 1000}, DType::float64);
  }
  expect_matrix("torch.tensor([[1, 2]], dtype=torch.float32)", {1, 2}, {1, 2}, DType::float64);
}

TEST(ParseMatrix, GivesTheShapeThatWasWritten) {
  expect_matrix("7", {1, 1}, {7}, DType::int64);
  expect_matrix("[1, 2]", {1, 2}, {1, 2}, DType::int64);
  expect_matrix("[\n1,\n2\n]", {1, 2}, {1, 2}, DType::int64);
  expect_matrix("1; 2", {2, 1}, {1, 2}, DType::int64);
  expect_matrix("a;b\n1;2", {1, 2}, {1, 2}, DType::int64);
  expect_matrix("[[[[1], [2]]]]", {1, 1, 2, 1}, {1, 2}, DType::int64);
  expect_matrix("1 2 | 5 6; 3 4 | 7 8", {1, 2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8}, DType::int64);
  EXPECT_EQ(parse_matrix("1 2 | 5 6", Layout::nhwc).to_vector<double>(), (Numbers{1, 5, 2, 6}));
}

TEST(ParseMatrix, TakesACountFromZeroAsDataWhereItNamesNoColumns) {
  for (const char* text : {"+0,1\n5,7", "0 1\n5 7", "a,b\n0,1\n5,7", "0,1;5,7"}) {
    expect_matrix(text, {2, 2}, {0, 1, 5, 7}, DType::int64);
  }
  expect_matrix("0,1\n2,3", {2, 2}, {0, 1, 2, 3}, DType::int64);
}

TEST(ParseMatrix, KeepsExtremeValues) {
  EXPECT_EQ(parse_matrix("9007199254740993").at<int64_t>({0, 0}), 9007199254740993);
  const Numbers special = parse_matrix("NaN inf -Infinity").to_vector<double>();
  EXPECT_TRUE(std::isnan(special[0]));
  EXPECT_EQ(special[1], std::numeric_limits<double>::infinity());
  EXPECT_EQ(special[2], -std::numeric_limits<double>::infinity());
}

TEST(ParseMatrix, NamesWhatIsWrongOrAmbiguous) {
  const std::pair<std::string_view, const char*> cases[] = {
      {" \n", "no numbers"},
      {"1 2 3\n\n4 5", "line 3: row 2 has 2 numbers, but the first row has 3"},
      {"1 2 x\n4 5 6", "line 1: 'x' is not a number"},
      {"l 2 3\n4 5 6", "line 1: 'l' is not a number"},
      {"1x\n2\n3", "line 1: '1x' is not a number"},
      {"NA,NA\n1,2", "'NA' is not a number"},
      {"1,2\n#N/A,#N/A\n3,4", "'#N/A' is not a number"},
      {"1,2\ntotal,3", "line 2: 'total'"},
      {"1,,3\n4,5,6", "line 1: a cell is empty"},
      {"1\t\t3\n4\t\t6", "line 1: a cell is empty"},
      {"1,2,3\n,5,6", "line 2: a cell is empty"},
      {"1,234;5\n6;7", "may mark decimals or thousands"},
      {"1,5;2.5\n6;7", "one decimal mark"},
      {"1.234;5\n6;7", "may mark decimals or thousands"},
      {"1.500\t2\n6\t7", "the '.' in '1.500' may mark decimals or thousands"},
      {"1.500\t 2\n6\t 7", "may mark decimals or thousands"},
      {"1 500\t2 300\n3 100\t4 200", "line 1: the space in '1 500' may mark thousands"},
      {"1\u00A0500;2\u00A0300\n3\u00A0100;4\u00A0200", "may mark thousands"},
      {"1,2,3\n,,\n4,5,6", "line 2: the row's cells are empty"},
      {"1;2\r\n;\r\n4;5", "line 2: the row's cells are empty"},
      {"1\t2\n\t\n4\t5", "line 2: the row's cells are empty"},
      {"1\n\"\"\n4", "line 2: the row's cells are empty"},
      {"a,b\n,\n1,2", "line 2: the row's cells are empty"},
      {",\n1.0,2.0\n4.0,5.0", "line 1: the row's cells are empty"},
      {"1.0,2.0\n4.0,5.0\n,\n", "line 3: the row's cells are empty"},
      {"1,2,\n4,5,", "the last column is empty"},
      {"1;2;\n4;5;", "the last column is empty"},
      {"1\t2\t\n4\t5\t", "remove the tab that ends each row"},
      {"\"1\",\"2\",\"\"\n\"4\",\"5\",\"\"", "the last column is empty"},
      {"a,b,c\n1,2,\n4,5,", "line 2: the last column is empty"},
      {"a\tb\n1\t\n4\t", "the last column is empty"},
      {",1,2\n,4,5", "the first column is empty"},
      {"a,b,c\n,1,2\n,4,5", "the first column is empty"},
      {"[[1, , 2], [3, , 4]]", "a comma follows no number"},
      {"np.array([[1.5, 2]], dtype=int)", "int cannot hold 1.5"},
      {"torch.tensor([[1, 300]], dtype=torch.uint8)", "uint8 cannot hold 300"},
      {"about 1,2,3\n4,5,6", "line 1: 'about' is not a number"},
      {",a,b\n0,1,2\n1,3,4", "index=False"},
      {"0,1\n0.5,0.25\n1.0,2.0", "may name the columns"},
      {"0,1,2\n7,5,3\n1,9,4", "line 1: '0,1,2' may name the columns"},
      {"Scores\n0\t1\n7\t5", "line 2: '0?1' may name the columns"},
      {",0,1\n0,7,5\n1,9,4", "index=False"},
      {"   0  1\n0  7  5\n1  9  4", "index=False"},
      {"   a  b\n0  7  5\n1  9  4", "index=False"},
      {"\"V1\" \"V2\"\n\"1\" 7 5\n\"2\" 9 4", "may number the rows"},
      {"NA,NA,3\n4,5,6", "line 1: 'NA' is not a number"},
      {"#REF!,#REF!\n4,5", "line 1: '#REF!' is not a number"},
      {"1,2\n#NAME?,3\n4,5", "line 2: '#NAME?' is not a number"},
      {"1 2\n[3 4]", "'1 2' precedes the brackets"},
      {"x = np.array([[1]])\nw = np.array([[2]])", "follows the brackets"},
      {"tf.constant([1, 2], shape=[2, 2])", "do not fill the shape 2x2"},
      {"1|2\n3|4", "columns or channels"},
      {"[[1, 2], [3]]", "has 1 items, but the one before has 2"},
      {"[[1, 2], 3]", "a number stands where"},
      {"[[1, 2], [3, 4]", "not closed"},
      {"[[1, ..., 2]]", "left out"},
      {"[[1, 2]] * 3", "follows the brackets"},
      {"np.array([[1, 2]]).T", "follows the brackets"},
      {"torch.tensor([[1, 2]]) / 255", "follows the brackets"},
      {"2 * np.array([[1, 2]])", "precedes the brackets"},
      {"np.log([[1, 2]])", "precedes the brackets"},
      {"[[[[[[[[[[1]]]]]]]]]]", "nested past the limit of 7"},
      {std::string_view("\xFF\xFE\x31\0", 4), "UTF-16"},
  };
  for (const auto& each : cases) EXPECT_REFUSED(parse_matrix(each.first), each.second);
}

TEST(ParseClassNames, ReadsWhatEditorsAndSpreadsheetsSave) {
  for (const char* text : {
           "cat\ntench, Tinca\n",
           "\uFEFFcat \r\n\r\ntench, Tinca",
           "cat,,\r\"tench, Tinca\",,\r,,\r",
           ";\"cat\";\n;tench, Tinca;\n",
       }) {
    EXPECT_THAT(parse_class_names(text), testing::ElementsAre("cat", "tench, Tinca")) << text;
  }
  EXPECT_EQ(split_class_name("n01440764\ttench, Tinca").words, "tench, Tinca");
  EXPECT_THAT(parse_class_names(",\n;\n\""), testing::ElementsAre(",", ";", "\""));
  EXPECT_REFUSED(parse_class_names(" \n"), "empty");
}

TEST(Printable, LeavesNothingForATerminalToObey) {
  EXPECT_EQ(strings::printable("a\x1B[1m\u009B\u00E9\u00A3\u0101\n"), "a?[1m?\u00E9\u00A3\u0101?");
}

TEST(FormatValues, PutsChannelsSideBySideInEitherLayout) {
  const Tensor nchw = Tensor::from<int64_t>({1, 2, 2, 2}, {1, 20, 300, 4, -5, 6, 7, 8});
  const std::string text = "  1 20 | -5 6\n300  4 |  7 8\n";
  EXPECT_EQ(format_values(nchw), text);
  EXPECT_EQ(format_values(nchw.permute({0, 2, 3, 1}), {.layout = Layout::nhwc}), text);
  EXPECT_EQ(format_values(Tensor::from({2, 1, 1, 1}, {1, 2})), "image 0:\n1\n\nimage 1:\n2\n");
  EXPECT_EQ(format_values(Tensor::from({4}, {1 / 3.0F, -0.0F, 1234567, -NAN})),
            "0.333333 0 1234567 nan\n");
}

TEST(FormatValues, ReadsBackExactlyWithAllDigits) {
  for (const Tensor& tensor : {Tensor::random({1, 2, 3, 4}, 1, -1e-3, 1e5),
                               Tensor::from({2, 2}, {1.125, -2.375, 7.0, 100.625})}) {
    for (const char separator : {' ', ',', '\t'}) {
      const std::string text = format_values(tensor, {.digits = 0, .separator = separator});
      EXPECT_EQ(parse_matrix(text).to_vector(), tensor.to_vector()) << text;
    }
  }
}

TEST(FormatTensor, SummarisesWhatWouldNotFitAScreen) {
  const Tensor large = Tensor::full({1, 1, 2, 1001}, 1);
  large.slice(2, 1, 2).copy_from(Tensor::full({1, 1, 1, 1001}, 4));
  large.slice(3, 0, 1).copy_from(Tensor::from({1, 1, 2, 1}, {NAN, INFINITY}));
  EXPECT_EQ(format_tensor(large),
            "1x1x2x1001 float32, min 1, max 4, mean 2.5, std 1.5, 1 NaN, 1 infinite\n");
  EXPECT_EQ(format_tensor(Tensor::zeros({0, 3, 2, 2})), "0x3x2x2 float32, empty\n");
}

}  // namespace
}  // namespace transom
