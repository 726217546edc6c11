#include "io/datasets/pickle.hpp"

#include <array>
#include <unordered_map>

#include "io/formats.hpp"
#include "io/messages.hpp"
#include "io/strings.hpp"

namespace transom {
namespace {

using Value = PickledDict::Value;
using Kind = Value::Kind;

// CIFAR-100's training set takes 200,000. One byte of a file can cost sixty of memory.
constexpr int64_t kMaxOperations = 4'000'000;

[[noreturn]] void fail_damaged() {
  fail("the pickle is damaged, or holds something other than plain data");
}

/// As Python's pickletools names them.
// clang-format off
enum Opcode : uint8_t {
  MARK = '(', EMPTY_TUPLE = ')', STOP = '.', BINBYTES = 'B', SHORT_BINBYTES = 'C', BINFLOAT = 'G',
  BININT = 'J', BININT1 = 'K', BININT2 = 'M', NONE = 'N', REDUCE = 'R', BINSTRING = 'T',
  SHORT_BINSTRING = 'U', BINUNICODE = 'X', EMPTY_LIST = ']', APPEND = 'a', BUILD = 'b',
  GLOBAL = 'c', APPENDS = 'e', BINGET = 'h', LONG_BINGET = 'j', BINPUT = 'q', LONG_BINPUT = 'r',
  SETITEM = 's', TUPLE = 't', SETITEMS = 'u', EMPTY_DICT = '}', PROTO = 0x80, TUPLE1 = 0x85,
  TUPLE2 = 0x86, TUPLE3 = 0x87, NEWTRUE = 0x88, NEWFALSE = 0x89, LONG1 = 0x8A,
  SHORT_BINUNICODE = 0x8C, BINBYTES8 = 0x8E, STACK_GLOBAL = 0x93, MEMOIZE = 0x94, FRAME = 0x95,
  BYTEARRAY8 = 0x96,
};
// clang-format on

/// Pickle's stack machine, for the operations that build data.
class Machine {
 public:
  Machine(std::string_view program, std::vector<Value>& values) : rest_(program), values_(values) {}

  /// Returns the index of the result.
  uint32_t run() {
    for (int64_t operations = 0; operations < kMaxOperations; ++operations) {
      const auto opcode = read<uint8_t>();
      if (opcode == STOP) return pop();
      step(opcode);
    }
    fail("the pickle is past the limit of {} operations", kMaxOperations);
  }

 private:
  void step(uint8_t opcode) {
    // clang-format off
    switch (opcode) {
      case PROTO:            take(1); break;
      case FRAME:            take(8); break;
      case MARK:             marks_.push_back(stack_.size()); break;
      case NONE:             push({}); break;
      case BINFLOAT:         take(8); push({}); break;
      case NEWTRUE:          push({Kind::integer, 1}); break;
      case NEWFALSE:         push({Kind::integer, 0}); break;
      case BININT:           push({Kind::integer, read<int32_t>()}); break;
      case BININT1:          push({Kind::integer, read<uint8_t>()}); break;
      case BININT2:          push({Kind::integer, read<uint16_t>()}); break;
      case LONG1:            push({Kind::integer, read_long()}); break;
      case SHORT_BINSTRING:
      case SHORT_BINBYTES:   push({Kind::bytes, 0, take(read<uint8_t>())}); break;
      case BINSTRING:
      case BINBYTES:         push({Kind::bytes, 0, take(read<uint32_t>())}); break;
      case BINBYTES8:
      case BYTEARRAY8:       push({Kind::bytes, 0, take(read<uint64_t>())}); break;
      case SHORT_BINUNICODE: push({Kind::text, 0, take(read<uint8_t>())}); break;
      case BINUNICODE:       push({Kind::text, 0, take(read<uint32_t>())}); break;
      case EMPTY_LIST:
      case EMPTY_TUPLE:      push({Kind::list}); break;
      case EMPTY_DICT:       push({Kind::dict}); break;
      case TUPLE:            push({Kind::list, 0, {}, pop_to_mark()}); break;
      case TUPLE1:
      case TUPLE2:
      case TUPLE3:           push({Kind::list, 0, {}, pop(opcode - TUPLE1 + 1)}); break;
      case APPEND:           extend(Kind::list, pop(1)); break;
      case APPENDS:          extend(Kind::list, pop_to_mark()); break;
      case SETITEM:          extend(Kind::dict, pop(2)); break;
      case SETITEMS:         extend(Kind::dict, pop_to_mark()); break;
      case BUILD:            extend(Kind::call, pop(1)); break;
      case BINPUT:           remember(read<uint8_t>()); break;
      case LONG_BINPUT:      remember(read<uint32_t>()); break;
      case MEMOIZE:          remember(memo_.size()); break;
      case BINGET:           recall(read<uint8_t>()); break;
      case LONG_BINGET:      recall(read<uint32_t>()); break;
      case GLOBAL:           push_function({take_line(), take_line()}); break;
      case STACK_GLOBAL:     push_function(pop_names()); break;
      case REDUCE:           push_call(pop(2)); break;
      default: fail("the pickle has an operation (0x{:02X}) that is not for data", opcode);
    }
    // clang-format on
  }

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) {
      fail("the file is cut short: {} more bytes are promised, but {} follow", count, rest_.size());
    }
    const std::string_view bytes = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return bytes;
  }

  std::string_view take_line() {
    const std::string_view line = take(std::min(rest_.find('\n'), rest_.size()));
    take(1);
    return line;
  }

  template <class T>
  T read() {
    return little_endian<T>(take(sizeof(T)));
  }

  /// A length, then that many bytes of two's complement.
  int64_t read_long() {
    std::string bytes(take(read<uint8_t>()));
    if (bytes.size() > sizeof(int64_t)) fail("the pickle has an integer of more than 64 bits");
    bytes.resize(sizeof(int64_t), !bytes.empty() && (bytes.back() & 0x80) != 0 ? '\xFF' : '\0');
    return little_endian<int64_t>(bytes);
  }

  void push(Value value) {
    stack_.push_back(values_.size());
    values_.push_back(std::move(value));
  }

  uint32_t top() const {
    if (stack_.empty()) fail_damaged();
    return stack_.back();
  }

  uint32_t pop() { return pop(1).front(); }

  std::vector<uint32_t> pop(size_t count) {
    if (count > stack_.size()) fail_damaged();
    std::vector<uint32_t> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<uint32_t> pop_to_mark() {
    if (marks_.empty() || marks_.back() > stack_.size()) fail_damaged();
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop(count);
  }

  std::array<std::string_view, 2> pop_names() {
    const std::vector<uint32_t> names = pop(2);
    return {values_[names[0]].text, values_[names[1]].text};
  }

  void extend(Kind kind, const std::vector<uint32_t>& items) {
    Value& container = values_[top()];
    if (container.kind != kind) fail_damaged();
    container.items.insert(container.items.end(), items.begin(), items.end());
  }

  void remember(size_t key) { memo_[key] = top(); }

  void recall(size_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) fail_damaged();
    stack_.push_back(found->second);
  }

  void push_function(const std::array<std::string_view, 2>& module_and_name) {
    const auto& [module, name] = module_and_name;
    const bool in_numpy = module == "numpy" || module.starts_with("numpy.");
    const bool for_arrays =
        name == "_reconstruct" || name == "_frombuffer" || name == "ndarray" || name == "dtype";
    // Python 3 writes bytes in protocol 2 as text to be encoded.
    if (!(in_numpy && for_arrays) && !(module == "_codecs" && name == "encode")) {
      fail("the pickle asks to run {}.{}, but only plain data is read", excerpt(module),
           excerpt(name));
    }
    push({Kind::function, 0, name});
  }

  void push_call(const std::vector<uint32_t>& function_and_arguments) {
    const Value& function = values_[function_and_arguments[0]];
    if (function.kind != Kind::function) fail_damaged();
    push({Kind::call, 0, function.text, {function_and_arguments[1]}});
  }

  std::string_view rest_;
  std::vector<Value>& values_;
  std::vector<uint32_t> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<size_t, uint32_t> memo_;
};

/// Editors put a byte-order mark in front of files that they take for text.
std::string_view without_byte_order_mark(std::string_view file) {
  for (const std::string_view mark : {"\xFF\xFE", "\xFE\xFF", "\xEF\xBB\xBF"}) {
    if (file.starts_with(mark)) return file.substr(mark.size());
  }
  return file;
}

/// The bytes that UTF-8 text stands for, a character each.
Bytes latin1_bytes(std::string_view text) {
  Bytes bytes;
  bytes.reserve(std::ssize(text) + 1);
  bytes.fill(std::ssize(text), [&](char* destination, int64_t /*room*/) {
    int64_t count = 0;
    while (!text.empty()) {
      const bool pair = (text[0] & 0x80) != 0 && text.size() > 1;
      destination[count++] =
          pair ? static_cast<char>((text[0] & 3) << 6 | (text[1] & 0x3F)) : text[0];
      text.remove_prefix(pair ? 2 : 1);
    }
    return count;
  });
  return bytes;
}

}  // namespace

PickledDict::PickledDict(Bytes bytes) : bytes_(std::move(bytes)) {
  const std::string_view program = without_byte_order_mark(bytes_.view());
  if (program.empty()) fail("the file is empty");
  if (static_cast<uint8_t>(program.front()) != PROTO) {
    fail("this is not a pickle of protocol 2 or later");
  }
  root_ = Machine(program, values_).run();
  if (values_[root_].kind != Kind::dict) fail("the pickle holds no dict");
}

const Value& PickledDict::item(const Value& value, size_t index) const {
  if (index >= value.items.size()) fail_damaged();
  return values_[value.items[index]];
}

std::string_view PickledDict::text_of(const Value& value) const {
  return value.kind == Kind::call ? item(item(value, 0), 0).text : value.text;
}

const Value& PickledDict::find(std::string_view key) const {
  const Value& dict = values_[root_];
  for (size_t i = 0; i < dict.items.size(); i += 2) {
    if (text_of(item(dict, i)) == key) return item(dict, i + 1);
  }
  fail("the pickle has no '{}'", key);
}

std::vector<int64_t> PickledDict::integers(const Value& list) const {
  std::vector<int64_t> numbers;
  for (const uint32_t index : list.items) {
    if (values_[index].kind != Kind::integer) fail("a list holds something other than integers");
    numbers.push_back(values_[index].integer);
  }
  return numbers;
}

Tensor PickledDict::elements(const Value& data, const Value& type, const Shape& shape) const {
  // dtype("u1", ...), whose state is (version, byte order, ...).
  const DType dtype = numpy_dtype(text_of(type));
  const std::endian order =
      item(item(type, 1), 1).text == ">" ? std::endian::big : std::endian::little;
  if (data.kind == Kind::bytes) {
    check_data_size(dtype, shape, std::ssize(data.text));
    return bytes_.tensor(data.text.data() - bytes_.view().data(), dtype, shape, order);
  }
  const Bytes decoded = latin1_bytes(text_of(data));
  check_data_size(dtype, shape, decoded.size());
  return decoded.tensor(0, dtype, shape, order);
}

Tensor PickledDict::array(std::string_view key) const {
  const Value& value = find(key);
  if (value.kind == Kind::list) return Tensor::from({std::ssize(value.items)}, integers(value));
  if (value.kind != Kind::call) fail("'{}' is neither a list nor an array", key);
  // _frombuffer(data, type, shape, order), or _reconstruct(...) with the state
  // (version, shape, type, column-major, data).
  const bool from_buffer = value.text == "_frombuffer";
  const Value& fields = item(value, from_buffer ? 0 : 1);
  const Shape shape(integers(item(fields, from_buffer ? 2 : 1)));
  const Value& order = item(fields, 3);
  if (from_buffer && order.text != "C" && order.text != "F") {
    fail("'{}' is stored with permuted axes: save numpy.ascontiguousarray of it", key);
  }
  const bool column_major = from_buffer ? order.text == "F" : order.integer != 0;
  const Tensor stored =
      elements(item(fields, from_buffer ? 0 : 4), item(fields, from_buffer ? 1 : 2), shape);
  return column_major ? from_column_major(stored) : stored;
}

std::vector<std::string> PickledDict::strings(std::string_view key) const {
  const Value& list = find(key);
  if (list.kind != Kind::list) fail("'{}' is not a list", key);
  // One long string may be listed again and again at two bytes a time.
  constexpr size_t kMaxTotalBytes = size_t{16} << 20;
  std::vector<std::string> texts;
  for (size_t total = 0; const uint32_t index : list.items) {
    total += texts.emplace_back(text_of(values_[index])).size();
    if (total > kMaxTotalBytes) fail("'{}' is past the limit of {} MiB", key, kMaxTotalBytes >> 20);
  }
  return texts;
}

}  // namespace transom
