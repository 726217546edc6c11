#include "io/datasets/mask_coding.hpp"

#include <algorithm>
#include <mutex>

#include "io/messages.hpp"
#include "runtime/parallel.hpp"
#include "transom/dataset.hpp"

namespace transom {
namespace {

using Key = MaskCoding::Key;
/// Each value with the first mask that has it.
using Values = std::map<uint32_t, int64_t>;

constexpr uint32_t kWhite = 255;
constexpr uint32_t kGreyAsColour = 0x010101;
// ADE20K's full set has 847.
constexpr size_t kMaxClasses = 1024;
// Without a list of classes, more values than these are taken for blur or for a photo.
constexpr size_t kMaxUnlistedColours = 64;
constexpr size_t kMaxUnlistedNumbers = 200;
// Sets with numbers up to this are common, and a part of one may use few of them.
constexpr size_t kMaxSparseNumber = 150;
// Grey levels that are all this far apart were chosen to be seen, and count nothing.
constexpr uint32_t kVisibleGap = 22;
// JPEG moves a level by less than this, except at the very edge of a shape.
constexpr int kJpegError = 48;

/// The pixels of a mask, in any of the forms that files have.
class Pixels {
 public:
  explicit Pixels(const StoredPicture& mask)
      : tensor_(mask.pixels.to(DType::uint16).contiguous()),
        values_(tensor_.data<const uint16_t>()),
        palette_(mask.palette),
        is_rgb_(tensor_.shape()[2] == 3),
        is_deep_(mask.pixels.dtype() == DType::uint16) {}

  int64_t width() const { return tensor_.shape()[1]; }
  int64_t count() const { return tensor_.shape()[0] * width(); }

  bool is_marked(int64_t pixel) const { return !is_rgb_ && values_[pixel] == kIgnoredPixel; }

  uint32_t number(int64_t pixel) const {
    const uint32_t value = values_[is_rgb_ ? 3 * pixel : pixel];
    return value == UINT16_MAX ? kWhite : value;
  }

  uint32_t colour(int64_t pixel) const {
    if (!palette_.empty()) {
      const Colour entry = values_[pixel] < palette_.size() ? palette_[values_[pixel]] : Colour{};
      return entry[0] << 16 | entry[1] << 8 | entry[2];
    }
    const int shift = is_deep_ ? 8 : 0;
    if (!is_rgb_) return (values_[pixel] >> shift) * kGreyAsColour;
    const uint16_t* rgb = values_ + 3 * pixel;
    return (rgb[0] >> shift) << 16 | (rgb[1] >> shift) << 8 | rgb[2] >> shift;
  }

  int green(int64_t pixel) const { return static_cast<int>(colour(pixel) >> 8 & kWhite); }

 private:
  Tensor tensor_;
  const uint16_t* values_;
  const std::vector<Colour>& palette_;
  bool is_rgb_;
  bool is_deep_;
};

int chroma_of(uint32_t colour) {
  const auto [least, most] = std::minmax({colour >> 16, colour >> 8 & kWhite, colour & kWhite});
  return static_cast<int>(most - least);
}

/// Keeps only the least values, so that the result does not depend on the order of the masks.
void add_value(Values& values, uint32_t value, int64_t mask) {
  int64_t& first = values.try_emplace(value, mask).first->second;
  first = std::min(first, mask);
  if (values.size() > kMaxClasses + 1) values.erase(std::prev(values.end()));
}

struct Findings {
  Values numbers;
  Values colours;
  /// An index in the top byte, and its colour below it.
  Values palette;
  int64_t first_jpeg = INT64_MAX;
  /// In masks without a palette.
  int most_chroma = 0;
  /// Pixels nearer to white than to black, and pixels amid an area that is far from both.
  int64_t bright = 0;
  int64_t grey = 0;
  /// Whether some mask has 255 as well as another number above 0.
  bool has_white_beside_class = false;

  void add(const StoredMask& mask, int64_t index) {
    const Pixels pixels(mask.picture);
    if (mask.is_jpeg) first_jpeg = std::min(first_jpeg, index);
    const auto is_grey = [&](int64_t pixel) {
      return pixel >= 0 && pixel < pixels.count() &&
             std::abs(pixels.green(pixel) - 128) < 128 - kJpegError;
    };
    const int64_t down = pixels.width();
    bool has_white = false;
    bool has_class = false;
    std::pair<uint32_t, uint32_t> last{UINT32_MAX, 0};
    for (int64_t at = 0; at < pixels.count(); ++at) {
      if (mask.marks_ignored && pixels.is_marked(at)) continue;
      bright += pixels.green(at) >= 128 ? 1 : 0;
      if (is_grey(at) && is_grey(at - 2) && is_grey(at + 2) && is_grey(at - 2 * down) &&
          is_grey(at + 2 * down))
        ++grey;
      const std::pair value{pixels.number(at), pixels.colour(at)};
      if (value == last) continue;
      last = value;
      (value.first == kWhite ? has_white : has_class) |= value.first > 0;
      has_white_beside_class |= has_white && has_class;
      add_value(numbers, value.first, index);
      add_value(colours, value.second, index);
      if (mask.picture.palette.empty()) {
        most_chroma = std::max(most_chroma, chroma_of(value.second));
      } else {
        add_value(palette, value.first << 24 | value.second, index);
      }
    }
  }

  void merge(const Findings& other) {
    for (const auto values : {&Findings::numbers, &Findings::colours, &Findings::palette}) {
      for (const auto& [value, mask] : other.*values) add_value(this->*values, value, mask);
    }
    first_jpeg = std::min(first_jpeg, other.first_jpeg);
    most_chroma = std::max(most_chroma, other.most_chroma);
    bright += other.bright;
    grey += other.grey;
    has_white_beside_class |= other.has_white_beside_class;
  }
};

Findings survey(const MaskSet& masks) {
  // About a small PNG's.
  constexpr double kCyclesPerMask = 1e6;
  Findings all;
  std::mutex mutex;
  parallel_ranges(masks.count, kCyclesPerMask, [&](int64_t begin, int64_t end) {
    Findings own;
    for (int64_t index = begin; index < end; ++index) {
      const StoredMask mask = masks.read(index);
      if (mask.picture.pixels.defined()) own.add(mask, index);
    }
    const std::lock_guard lock(mutex);
    all.merge(own);
  });
  return all;
}

std::string spelled(uint32_t value, Key key) {
  return key == Key::colour ? fmt::format("#{:06x}", value) : std::to_string(value);
}

class Interpreter {
 public:
  explicit Interpreter(const MaskSet& masks)
      : masks_(masks), listed_(masks.classes), found_(survey(masks)) {}

  MaskCoding interpret() {
    if (found_.numbers.empty()) {
      const std::string fault = masks_.read(0).fault;
      if (fault.empty()) fail("every pixel of the masks is ignored");
      fail("no mask can be read, such as {}: {}. Masks are best saved as PNG", masks_.name(0),
           fault);
    }
    if (listed_.size() > kMaxClasses)
      fail("{} is past the limit of {} classes", masks_.list_name, kMaxClasses);
    const bool is_coloured = std::ranges::any_of(
        found_.colours, [](const auto& colour) { return chroma_of(colour.first) > 0; });
    const bool has_palette = !found_.palette.empty();
    if (take_learnt(is_coloured)) {
      coding_.note = "the masks hold the model's own classes";
      if (const auto white = coding_.classes.find(kWhite);
          white != coding_.classes.end() && white->second == kIgnoredPixel)
        coding_.note += "; pixels of 255 are ignored";
    } else if (is_blurred_black_and_white()) {
      take_two(Key::brightness, 1, "black and white with blurred edges, which are cut at 128");
    } else if (found_.first_jpeg != INT64_MAX) {
      fail(
          "{} is a JPEG, whose blur only masks of black and white survive: save the masks as PNG "
          "from their source",
          masks_.name(found_.first_jpeg));
    } else if (is_coloured || has_palette ? !indices_are_classes() || lists_every_colour()
                                          : lists_every_colour()) {
      take_colours();
    } else {
      take_numbers(has_palette);
    }
    if (coding_.names.size() < 2)
      fail("the masks have only one class, as all their pixels are alike");
    if (!listed_.empty()) coding_.note += "; the names are from " + masks_.list_name;
    return std::move(coding_);
  }

 private:
  /// A few masks may lack a class, and would then be read otherwise than those that the model
  /// learnt from. The names that those were given say what each value stood for.
  bool take_learnt(bool is_coloured) {
    const std::vector<std::string>& learnt = masks_.learnt;
    if (learnt.size() < 2 || !listed_.empty() || found_.first_jpeg != INT64_MAX) return false;
    const auto take_named = [&](Key key, const Values& values, std::string_view prefix) {
      MaskCoding coding{.key = key, .names = learnt};
      for (const auto& [value, mask] : values) {
        const auto name = std::ranges::find(learnt, std::string(prefix) + spelled(value, key));
        if (name != learnt.end()) {
          coding.classes[value] = static_cast<uint16_t>(name - learnt.begin());
        } else if (key == Key::number && prefix.empty() && value == kWhite && learnt.size() > 2 &&
                   values.size() > 1) {
          coding.classes[value] = kIgnoredPixel;
        } else {
          return false;
        }
      }
      coding_ = std::move(coding);
      return true;
    };
    if (take_named(Key::colour, found_.colours, "")) return true;
    if (found_.palette.empty() && !is_coloured &&
        (take_named(Key::number, found_.numbers, "grey ") ||
         take_named(Key::number, found_.numbers, "")))
      return true;
    // Masks of nothing but background show no coding, and need none.
    if (found_.colours.size() > 1 || found_.numbers.rbegin()->first > 0) return false;
    if (is_coloured && found_.palette.empty()) return false;
    coding_ = {.classes = {{0, 0}}, .names = learnt};
    return true;
  }

  bool is_blurred_black_and_white() const {
    // Blur leaves several levels between the two, but no area of them.
    constexpr int64_t kLevelsOfBlur = 2;
    constexpr int64_t kBrightPerGrey = 50;
    const Values& numbers = found_.numbers;
    const bool is_blurred =
        found_.first_jpeg != INT64_MAX ||
        std::distance(numbers.lower_bound(128), numbers.lower_bound(kWhite)) >= kLevelsOfBlur;
    return is_blurred && found_.palette.empty() && found_.most_chroma < kJpegError &&
           found_.bright > kBrightPerGrey * found_.grey && listed_.size() <= 2;
  }

  /// A program that makes a palette by itself gives each file another, or scatters the indices.
  bool indices_are_classes() const {
    const Values& palette = found_.palette;
    const auto share_an_index = [](const auto& a, const auto& b) {
      return a.first >> 24 == b.first >> 24;
    };
    if (found_.most_chroma > 0 ||
        std::ranges::adjacent_find(palette, share_an_index) != palette.end())
      return false;
    return largest_number() < std::max<size_t>(kVisibleGap * found_.numbers.size(), listed_.size());
  }

  bool lists_every_colour() const {
    return !listed_.empty() && std::ranges::all_of(found_.colours, [&](const auto& colour) {
      return std::ranges::count(listed_, std::optional(colour.first), &MaskClass::colour) > 0;
    });
  }

  /// Leaves white out.
  uint32_t largest_number() const {
    uint32_t largest = 0;
    for (const auto& [number, mask] : found_.numbers) largest = number == kWhite ? largest : number;
    return largest;
  }

  bool are_far_apart() const {
    return std::ranges::adjacent_find(found_.numbers, [](const auto& a, const auto& b) {
             return b.first - a.first < kVisibleGap;
           }) == found_.numbers.end();
  }

  void add_class(uint32_t value, std::string name) {
    coding_.classes[value] = static_cast<uint16_t>(coding_.names.size());
    coding_.names.push_back(std::move(name));
  }

  void take_two(Key key, uint32_t second, std::string_view what) {
    coding_.key = key;
    std::vector<MaskClass> listed = listed_;
    const auto value = [](const MaskClass& each) {
      return each.colour.value_or(each.number.value_or(0));
    };
    if (listed.size() == 2 && value(listed[0]) > value(listed[1])) std::swap(listed[0], listed[1]);
    add_class(0, listed.size() == 2 ? listed[0].name : "background");
    add_class(second, listed.empty() ? "foreground" : listed.back().name);
    coding_.note = fmt::format("the masks hold {}", what);
  }

  void check_few(const Values& values, size_t most, std::string_view what) const {
    if (values.size() <= most) return;
    fail(
        "the masks have more than {} {}, too many for classes. If they were resized, do it by "
        "nearest neighbour. If they are pictures to be learnt, call their folder targets/; if they "
        "are classes, list them in a classes.txt",
        most, what);
  }

  void check_all_known(const Values& values) const {
    for (const auto& [value, mask] : values) {
      if (coding_.classes.contains(value)) continue;
      fail("{} has pixels of {}, which is none of the {} in {}", masks_.name(mask),
           spelled(value, coding_.key), count_in_words(std::ssize(listed_), "class"),
           masks_.list_name);
    }
  }

  void take_colours() {
    const Values& colours = found_.colours;
    coding_.key = Key::colour;
    coding_.note = "the masks hold a colour for each class";
    if (!listed_.empty() && listed_[0].colour) {
      for (const MaskClass& each : listed_) add_class(each.colour.value_or(0), each.name);
      return check_all_known(colours);
    }
    if (colours.size() == 2 && colours.contains(0) && listed_.size() <= 2) {
      const uint32_t second = colours.rbegin()->first;
      return take_two(Key::colour, second, "black and " + spelled(second, Key::colour));
    }
    check_few(colours, kMaxUnlistedColours, "colours");
    for (const auto& [colour, mask] : colours) add_class(colour, spelled(colour, Key::colour));
    if (listed_.empty()) return;
    fail(
        "the masks hold colours, but {} does not say which class has which: write lines such as "
        "'road,128,64,128'. The colours are {}",
        masks_.list_name, excerpt_list(coding_.names));
  }

  void take_numbers(bool are_indices) {
    const Values& numbers = found_.numbers;
    const uint32_t largest = largest_number();
    if (largest == 0 && numbers.contains(kWhite) && listed_.size() <= 2)
      return take_two(Key::number, kWhite, "0 and 255, which are two classes");
    coding_.note = are_indices ? "the masks hold class numbers, as the indices of a palette"
                               : "the masks hold class numbers";
    if (!listed_.empty() && listed_[0].number) {
      take_listed_numbers();
    } else if (largest <= 1 && numbers.contains(kWhite) && !found_.has_white_beside_class) {
      fail(
          "{} has only 0 and 255, so 255 could be a class as well as ignored: give every mask the "
          "same numbers, or list each class with its number in a classes.txt",
          masks_.name(numbers.at(kWhite)));
    } else if (!are_indices && numbers.size() > 1 && are_far_apart() && largest > listed_.size()) {
      take_levels();
    } else if (!listed_.empty()) {
      take_names_in_order(largest);
    } else {
      check_few(numbers, kMaxUnlistedNumbers, "grey levels");
      if (largest >= std::min(kMaxClasses, kMaxSparseNumber + numbers.size())) {
        fail(
            "{} has pixels of {}, but the masks have only {} values, so these may be no class "
            "numbers: list each class with its number in a classes.txt",
            masks_.name(numbers.at(largest)), largest, numbers.size());
      }
      for (uint32_t number = 0; number <= largest; ++number)
        add_class(number, std::to_string(number));
    }
    if (numbers.contains(kWhite) && coding_.classes.try_emplace(kWhite, kIgnoredPixel).second)
      coding_.note += "; pixels of 255 are ignored";
    check_all_known(numbers);
  }

  void take_listed_numbers() {
    std::vector<MaskClass> sorted = listed_;
    std::ranges::sort(sorted, {}, &MaskClass::number);
    if (sorted[0].number != 0U && found_.numbers.contains(0)) add_class(0, "background");
    for (const MaskClass& each : sorted) {
      const std::string name = strings::lower(each.name);
      if (each.number != kWhite || !(name.starts_with("ignore") || name == "void"))
        add_class(each.number.value_or(0), each.name);
    }
  }

  /// A list may leave out the background, and masks may count from 1.
  void take_names_in_order(uint32_t largest) {
    uint32_t number = largest == listed_.size() ? 1 : 0;
    if (number == 1 && found_.numbers.contains(0)) {
      if (strings::contains(strings::lower(listed_[0].name), "background")) {
        number = 0;
      } else {
        add_class(0, "background");
      }
    }
    if (number == 1) coding_.note += ", of which the first that is listed is 1";
    for (const MaskClass& each : listed_) add_class(number++, each.name);
  }

  void take_levels() {
    std::vector<std::string> levels;
    for (const auto& [level, mask] : found_.numbers) levels.push_back(std::to_string(level));
    if (!listed_.empty() && listed_.size() != levels.size()) {
      fail(
          "the masks hold the grey levels {}, but {} lists {}: give each its level, as in "
          "'128,road'",
          excerpt_list(levels), masks_.list_name, count_in_words(std::ssize(listed_), "class"));
    }
    for (const auto& [level, mask] : found_.numbers) {
      add_class(level, listed_.empty() ? fmt::format("grey {}", level)
                                       : listed_[coding_.names.size()].name);
    }
    coding_.note = "the masks hold a grey level for each class: " + excerpt_list(levels);
  }

  const MaskSet& masks_;
  const std::vector<MaskClass>& listed_;
  Findings found_;
  MaskCoding coding_;
};

}  // namespace

Tensor MaskCoding::classes_of(const StoredPicture& mask, bool marks_ignored) const {
  const Pixels pixels(mask);
  Tensor result = Tensor::empty({mask.pixels.shape()[0], pixels.width(), 1}, DType::uint16);
  uint16_t* to = result.data<uint16_t>();
  auto found = classes.begin();
  for (int64_t at = 0; at < pixels.count(); ++at) {
    if (marks_ignored && pixels.is_marked(at)) {
      to[at] = kIgnoredPixel;
      continue;
    }
    const uint32_t value = key == Key::number   ? pixels.number(at)
                           : key == Key::colour ? pixels.colour(at)
                                                : static_cast<uint32_t>(pixels.green(at) / 128);
    if (found->first != value) found = classes.find(value);
    if (found == classes.end()) fail("it has pixels of {}, which is no class", spelled(value, key));
    to[at] = found->second;
  }
  return result;
}

MaskCoding find_mask_coding(const MaskSet& masks) {
  return Interpreter(masks).interpret();
}

}  // namespace transom
