// Prints a classifier's ports and its five best classes for a binary PPM picture.
//
//   cc classify.c $(pkg-config --cflags --libs transom) -o classify
//   ./classify resnet18.onnx photo.ppm

#include <stdio.h>
#include <stdlib.h>
#include <transom/transom.h>

static void stop(const char* message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void check(transom_status status) {
  if (status != TRANSOM_OK) stop(transom_last_error());
}

static void print_port(const char* kind, const transom_port* port) {
  printf("%s %s:", kind, port->name);
  for (int axis = 0; axis < port->rank; ++axis) printf(" %lld", (long long)port->shape[axis]);
  printf("\n");
}

// Stands for a camera, or for the picture library that your program has anyway.
static uint8_t* read_ppm(const char* path, int* height, int* width) {
  FILE* file = fopen(path, "rb");
  if (!file || fscanf(file, "P6 %5d %5d 255%*c", width, height) != 2 || *width < 1 || *height < 1) {
    stop("cannot read the picture as a binary PPM");
  }
  const size_t size = (size_t)*height * *width * 3;
  uint8_t* rgb = malloc(size);
  if (!rgb || fread(rgb, 1, size, file) != size) stop("the picture is cut short");
  fclose(file);
  return rgb;
}

int main(int argc, char** argv) {
  if (argc != 3) stop("usage: classify MODEL PICTURE.ppm");
  transom_model* model;
  check(transom_load(argv[1], NULL, &model));
  print_port("input", transom_input(model, 0));
  print_port("output", transom_output(model, 0));

  int height, width;
  uint8_t* rgb = read_ppm(argv[2], &height, &width);
  const transom_pixels pixels = {rgb, height, width, 3 * width, TRANSOM_RGB};
  const transom_pixel_options options = {.imagenet = 1};
  transom_tensor input, output;
  check(transom_prepare_pixels(model, &pixels, &options, &input, NULL));
  check(transom_run(model, &input, 1, &output, 1));
  if (output.dtype != TRANSOM_FLOAT32 || output.rank != 2) stop("the model is no classifier");

  float* scores = output.data;
  for (int place = 0; place < 5 && place < output.shape[1]; ++place) {
    int best = 0;
    for (int i = 1; i < output.shape[1]; ++i) best = scores[i] > scores[best] ? i : best;
    printf("class %d: %g\n", best, scores[best]);
    scores[best] = -1e30F;
  }

  transom_tensor_free(&output);
  transom_tensor_free(&input);
  free(rgb);
  transom_model_free(model);
  return 0;
}
