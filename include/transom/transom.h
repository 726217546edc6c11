/* Transom's C interface: load a model, see its ports, prepare a picture and run. docs/c.md has
 * examples.
 *
 * A function that can fail returns a transom_status, and transom_last_error says why. Every
 * function may be called from any number of threads at once, also on one model, as long as none
 * frees what another still uses. No function keeps a pointer that it is given. Zeros in a struct of
 * options, or NULL in its place, stand for the defaults. */

#ifndef TRANSOM_TRANSOM_H
#define TRANSOM_TRANSOM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef enum transom_status {
  TRANSOM_OK = 0,
  /* A null pointer, or an option or a picture that makes no sense. */
  TRANSOM_INVALID_ARGUMENT = 1,
  TRANSOM_FILE_NOT_FOUND = 2,
  /* It cannot be read, is damaged, or has an operator that Transom lacks. */
  TRANSOM_INVALID_MODEL = 3,
  /* The model cannot run on these inputs, as a rule because of their shapes or types. */
  TRANSOM_INVALID_INPUT = 4,
  TRANSOM_OUT_OF_MEMORY = 5,
  /* A fault in Transom or in the system. */
  TRANSOM_INTERNAL_ERROR = 6
} transom_status;

/* Such as "0.1.0". */
const char* transom_version(void);

/* The message of this thread's last call that failed, or "". Valid until its next failure. */
const char* transom_last_error(void);

/* The most threads that a call uses, unless its model has a count of its own. The default is
 * OMP_NUM_THREADS, else the physical cores. Results have the same bits for every count. */
int transom_num_threads(void);
transom_status transom_set_num_threads(int count);

/* Tensors */

enum transom_dtype {
  TRANSOM_FLOAT32 = 0,
  TRANSOM_FLOAT64 = 1,
  TRANSOM_FLOAT16 = 2,
  TRANSOM_BFLOAT16 = 3,
  TRANSOM_INT8 = 4,
  TRANSOM_UINT8 = 5,
  TRANSOM_INT16 = 6,
  TRANSOM_UINT16 = 7,
  TRANSOM_INT32 = 8,
  TRANSOM_UINT32 = 9,
  TRANSOM_INT64 = 10
};

enum { TRANSOM_MAX_RANK = 8 };

/* Elements in row-major order, without gaps. */
typedef struct transom_tensor {
  int32_t dtype; /* A transom_dtype. */
  int32_t rank;
  int64_t shape[TRANSOM_MAX_RANK];
  void* data;
  /* Set where Transom made the tensor. NULL where `data` is your own memory. */
  void* owner;
} transom_tensor;

/* Frees what Transom made, and zeroes the struct. Tensors may outlive their model. */
void transom_tensor_free(transom_tensor* tensor);

/* Models */

typedef struct transom_model transom_model;

typedef struct transom_load_options {
  /* The most threads that this model uses. */
  int32_t threads;
  /* Not 0: direct sums only, without Winograd's algorithm. */
  int32_t exact;
} transom_load_options;

/* Reads an ONNX model, a checkpoint or a .net file. After a failure `*model` is NULL. */
transom_status transom_load(const char* path, const transom_load_options* options,
                            transom_model** model);
/* The same from such a file's content. An ONNX model must hold its own weights. */
transom_status transom_load_bytes(const void* bytes, size_t size,
                                  const transom_load_options* options, transom_model** model);
/* NULL is allowed. */
void transom_model_free(transom_model* model);

/* An input or an output, as the model declares it. */
typedef struct transom_port {
  const char* name;
  int32_t dtype;                   /* A transom_dtype. */
  int32_t rank;                    /* -1 if no shape is declared. */
  int64_t shape[TRANSOM_MAX_RANK]; /* A free size is -1. */
} transom_port;

size_t transom_input_count(const transom_model* model);
size_t transom_output_count(const transom_model* model);
/* Valid as long as the model. NULL for an index past the last. */
const transom_port* transom_input(const transom_model* model, size_t index);
const transom_port* transom_output(const transom_model* model, size_t index);

/* Takes a tensor for each input, which is only read, and makes one for each output, in the order of
 * the ports. Free each with transom_tensor_free. After a failure they are all zeroed. */
transom_status transom_run(const transom_model* model, const transom_tensor* inputs,
                           size_t input_count, transom_tensor* outputs, size_t output_count);

/* Pictures */

enum transom_pixel_format {
  TRANSOM_RGB = 0,
  TRANSOM_BGR = 1,
  TRANSOM_RGBA = 2, /* The fourth byte is ignored. */
  TRANSOM_BGRA = 3,
  TRANSOM_GREY = 4
};

/* A picture with a byte for each channel. */
typedef struct transom_pixels {
  const uint8_t* data; /* The top left pixel. */
  int64_t height;
  int64_t width;
  /* Bytes from a row to the one below it, which may be negative. 0 for rows without gaps. */
  int64_t row_stride;
  int32_t format; /* A transom_pixel_format. */
} transom_pixels;

enum transom_fit {
  /* A crop if `crop_share`, `imagenet` or the model's training gives one, else a stretch. */
  TRANSOM_FIT_DEFAULT = 0,
  /* All of the picture fills the input, and its proportions change. */
  TRANSOM_FIT_STRETCH = 1,
  /* Its middle fills the input, as with torchvision's Resize and CenterCrop. */
  TRANSOM_FIT_CROP = 2,
  /* All of it lies between borders, as with Ultralytics' LetterBox. */
  TRANSOM_FIT_LETTERBOX = 3
};

typedef struct transom_pixel_options {
  /* By default the model's size or, if it declares none, the picture's. */
  int64_t height;
  int64_t width;
  /* How much of the shorter side a crop keeps: by default ImageNet's or the model's, else all. */
  double crop_share;
  /* Pixels become (value / 255 - mean) / deviation. Each points to a number for each of the input's
   * channels, in the model's order. By default they are the model's, or 0 and 1. */
  const float* mean;
  const float* deviation;
  /* The grey of a letterbox's borders; by default 114. */
  const uint8_t* border;
  int32_t fit; /* A transom_fit. */
  /* Not 0: ImageNet's crop and normalisation, and its size if the model declares none. */
  int32_t imagenet;
  /* Not 0: the model takes blue first. */
  int32_t model_takes_bgr;
  /* 1: shrinking averages all pixels, as Pillow does. -1: it blends the nearest four, as OpenCV's
   * INTER_LINEAR does. By default only a letterbox is made in OpenCV's way. */
  int32_t antialias;
} transom_pixel_options;

/* A point x of the input is the picture's (x - offset_x) / scale_x, and likewise y. */
typedef struct transom_placement {
  double scale_x;
  double scale_y;
  double offset_x;
  double offset_y;
} transom_placement;

/* Makes the model's first input, a batch of one, from a picture. Free it with transom_tensor_free.
 * `placement` may be NULL. */
transom_status transom_prepare_pixels(const transom_model* model, const transom_pixels* pixels,
                                      const transom_pixel_options* options, transom_tensor* input,
                                      transom_placement* placement);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
