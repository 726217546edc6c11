// Images with a mask or a target picture each, from folders or from memory.

#include "io/datasets/mask_coding.hpp"
#include "io/datasets/pair_layout.hpp"
#include "io/formats.hpp"
#include "io/messages.hpp"

namespace transom {
namespace {

using File = FileTree::File;

ImageSize size_of_picture(const Tensor& picture) {
  return {picture.shape()[0], picture.shape()[1]};
}

/// 0 unless the target's sides are one whole multiple of the image's.
int64_t scale_between(ImageSize image, ImageSize target) {
  const int64_t scale = target.height / image.height;
  return target == ImageSize{scale * image.height, scale * image.width} ? scale : 0;
}

/// Tools draw a target on the image as it is shown, or as it is stored, and seldom say which. Only
/// the sizes can tell.
int orientation_for(const StoredPicture& target, const StoredPicture& image) {
  if (target.orientation != 1 || image.orientation == 1) return target.orientation;
  const ImageSize stored = size_of_picture(image.pixels);
  constexpr int kFirstThatSwapsSides = 5;
  if (image.orientation < kFirstThatSwapsSides || stored.height == stored.width) {
    fail(
        "its image is turned or mirrored by an EXIF tag, and nothing shows whether this was drawn "
        "before or after that: save both upright");
  }
  return scale_between(stored, size_of_picture(target.pixels)) > 0 ? image.orientation : 1;
}

struct PairFiles {
  std::shared_ptr<const FileTree> tree;
  std::vector<FilePair> pairs;
  /// Only for masks.
  std::optional<MaskCoding> coding;

  StoredPicture decode(const File& file, bool is_mask) const {
    const Bytes bytes = tree->read(file);
    return naming_file(tree->path_of(file), [&] { return decode_unturned(bytes.view(), is_mask); });
  }

  /// A `scale` of 0 allows any.
  Pair read(int64_t index, int64_t scale) const {
    const StoredPicture image = decode(*pairs[index].image, /*is_mask=*/false);
    const StoredPicture target = decode(*pairs[index].target, coding.has_value());
    return naming_file(tree->path_of(*pairs[index].target), [&] {
      const Pair pair{turned_upright(image.pixels, image.orientation),
                      turned_upright(coding ? coding->classes_of(target) : target.pixels,
                                     orientation_for(target, image))};
      const ImageSize from = size_of_picture(pair.image);
      const ImageSize to = size_of_picture(pair.target);
      const int64_t found = scale_between(from, to);
      if (found == 0 || (scale != 0 && found != scale)) {
        fail("it is {}x{}, but {} is {}x{}{}", to.height, to.width,
             tree->path_of(*pairs[index].image), from.height, from.width,
             scale > 1 ? fmt::format(", and other targets are {} times their image's size", scale)
                       : "");
      }
      return pair;
    });
  }
};

/// The list that is nearest to the root.
const File* find_class_list(const FileTree& tree) {
  const File* found = nullptr;
  const auto rank = [](const File& file) {
    return std::pair(std::ranges::count(file.folder, '/') + (file.folder.empty() ? 0 : 1),
                     strings::lower(file.name).starts_with("labels."));
  };
  for (const File& file : tree.files()) {
    if (names_mask_classes(file.name) && (found == nullptr || rank(file) < rank(*found)))
      found = &file;
  }
  return found;
}

/// All splits but the one for testing decide it together, so that a pixel means the same in each.
MaskCoding coding_of(const FileTree& tree, const PairLayout& layout, std::string_view wanted,
                     const DatasetOptions& options) {
  Files files;
  for (const auto& [name, split] : layout.splits) {
    if (name == "test" && wanted != "test") continue;
    for (const FilePair& pair : split.pairs) files.push_back(pair.target);
  }
  const auto read = [&](int64_t index) -> StoredMask {
    try {
      const Bytes bytes = tree.read(*files[index]);
      return {decode_unturned(bytes.view(), /*is_mask=*/true),
              format_of(bytes.view()) == Format::jpeg};
    } catch (const Error& error) {
      return {.fault = error.what()};  // A survey names it.
    }
  };
  MaskSet masks{std::ssize(files), read,
                [&](int64_t index) { return tree.path_of(*files[index]); }};
  if (options.pairs) masks.learnt = options.pairs->class_names;
  if (const File* list = find_class_list(tree)) {
    masks.list_name = tree.path_of(*list);
    const Bytes bytes = tree.read(*list);
    masks.classes = naming_file(masks.list_name, [&] { return parse_mask_classes(bytes.view()); });
  }
  return find_mask_coding(masks);
}

/// If no pair can be read, the first one's fault is the error.
Pair first_readable(const PairFiles& files) {
  for (int64_t index = 0; index < std::ssize(files.pairs); ++index) {
    try {
      return files.read(index, /*scale=*/0);
    } catch (const Error&) {
      // A survey names it.
    }
  }
  return files.read(0, /*scale=*/0);
}

void describe_pictures(Dataset::Source& source, const Pair& sample, const DatasetOptions& options) {
  const int64_t wanted = options.pairs ? options.pairs->channels : 0;
  const int64_t stored = sample.target.shape()[2];
  source.target_channels = wanted == 1 || wanted == 3 ? wanted : stored;
  source.target_scale =
      scale_between(size_of_picture(sample.image), size_of_picture(sample.target));
  if (source.target_scale > 1) {
    source.notes.push_back(
        fmt::format("the targets are {} times the size of their images", source.target_scale));
  }
  if (source.target_channels < stored)
    source.notes.emplace_back("the targets are made grey, as the network gives one channel");
}

Tensor picture_at(const Tensor& batch, int64_t index) {
  const Shape& shape = batch.shape();
  return batch.slice(0, index, index + 1).reshape({shape[1], shape[2], shape[3]});
}

}  // namespace

std::optional<Dataset::Source> read_pair_folders(const std::shared_ptr<const FileTree>& tree,
                                                 const DatasetOptions& options) {
  const PairLayout layout = find_pairs(*tree, options.pairs && options.pairs->may_reconstruct);
  if (layout.kind == Targets::none) return std::nullopt;
  Dataset::Source source{.name = "pairs in " + layout.folders, .targets = layout.kind};
  if (!layout.splits.contains("")) {
    for (const auto& [name, split] : layout.splits) source.splits.emplace_back(name);
    source.split = options.split;
    if (!layout.splits.contains(source.split))
      fail_without_split(tree->root().string(), source.split, source.splits);
  }
  const PairLayout::Split& split = layout.splits.at(source.split);
  source.notes = split.notes;
  source.labels.assign(split.pairs.size(), -1);
  const auto files = std::make_shared<PairFiles>(PairFiles{tree, split.pairs});
  if (layout.kind == Targets::masks) {
    const MaskCoding& coding =
        files->coding.emplace(coding_of(*tree, layout, source.split, options));
    source.class_names = coding.names;
    source.notes.insert(source.notes.begin(), coding.note);
  } else {
    describe_pictures(source, first_readable(*files), options);
  }
  for (size_t i = 0; i < split.pairs.size() && !tree->is_archive(); ++i) {
    // They are decoded later, and on other threads.
    count_as_read(tree->path_of(*split.pairs[i].image));
    count_as_read(tree->path_of(*split.pairs[i].target));
  }
  source.read_pair = [files, scale = source.target_scale](int64_t index) {
    return files->read(index, scale);
  };
  source.decode = [read = source.read_pair](int64_t index) { return read(index).image; };
  source.file_name = [files](int64_t index) {
    return files->tree->path_of(*files->pairs[index].image);
  };
  return source;
}

Dataset Dataset::of_pairs(const Tensor& given_images, const Tensor& given_targets, Targets kind,
                          const std::vector<std::string>& class_names,
                          const DatasetOptions& options) {
  const Tensor images = checked_pixels(given_images);
  const Tensor targets = checked_pixels(given_targets);
  const int64_t count = images.shape()[0];
  const Pair first{picture_at(images, 0), picture_at(targets, 0)};
  const int64_t scale = scale_between(size_of_picture(first.image), size_of_picture(first.target));
  if (kind == Targets::none) fail("of_pairs: the targets must be masks or pictures");
  if (targets.shape()[0] != count || scale == 0 || (kind == Targets::masks && scale != 1)) {
    fail("each image needs a {}, but the images are {} and these are {}",
         kind == Targets::masks ? "mask of its size" : "target of its size or a whole multiple",
         to_string(images.shape()), to_string(targets.shape()));
  }
  Source source{.name = kind == Targets::masks ? "images and masks" : "images and target pictures",
                .labels = std::vector<int64_t>(count, -1),
                .parts = {images},
                .targets = kind};
  std::optional<MaskCoding> coding;
  if (kind == Targets::masks) {
    MaskSet masks{count,
                  [&](int64_t index) {
                    return StoredMask{.picture = {picture_at(targets, index)},
                                      .marks_ignored = true};
                  },
                  [](int64_t index) { return fmt::format("mask {}", index); },
                  {},
                  "`class_names`"};
    for (const std::string& name : class_names) masks.classes.push_back({name});
    if (options.pairs) masks.learnt = options.pairs->class_names;
    coding = find_mask_coding(masks);
    source.class_names = coding->names;
    source.notes = {coding->note};
  } else {
    describe_pictures(source, first, options);
  }
  source.read_pair = [images, targets, coding](int64_t index) {
    const Tensor target = picture_at(targets, index);
    return Pair{picture_at(images, index),
                coding ? coding->classes_of({target}, /*marks_ignored=*/true) : target};
  };
  return {std::move(source), options};
}

}  // namespace transom
