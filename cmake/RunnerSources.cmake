# What TRANSOM_RUNNER_ONLY builds of src/io and src/inputs: the files of models and of arrays, and
# the way from pixels in memory to an input. tests/install checks that nothing is lacking.
foreach(name IN ITEMS
    io/bytes io/files io/formats io/messages io/npy io/safetensors
    io/picture io/resample io/datasets/dataset io/datasets/distortion io/datasets/loader
    inputs/pictures inputs/pixels)
  target_sources(transom PRIVATE src/${name}.cpp)
endforeach()
