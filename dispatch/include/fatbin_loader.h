/* fatbin_loader.h: load the best image of a bundle on whichever NVIDIA GPU is there.
 *
 * C99 and C++, on 64-bit little-endian Linux. It needs none of CUDA's headers, and links with -ldl -lpthread.
 * In one source file:
 *
 *     #define FATBIN_LOADER_IMPLEMENTATION
 *     #include "fatbin_loader.h"
 *
 * A bundle is a fatbin, an LLVM offload binary, a cubin or PTX, at any alignment. Every function may be called from
 * any thread, and returns a CUresult: 0, or the driver's error for the best image that failed. `report` may be NULL.
 *
 * SPDX-License-Identifier: MIT
 */
#ifndef FATBIN_LOADER_H
#define FATBIN_LOADER_H

#include <stddef.h>

/* Define this as `static`, or with a visibility attribute, to keep a plugin's copy to itself. */
#ifndef FATBIN_API
#define FATBIN_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* `target` names the image taken, such as "sm_70" or "compute_80", or is empty. `message` is for a person: after a
   failure, why each image was refused and what mends it; after a success, any damaged image that was passed over. */
typedef struct { char target[16]; char message[1024]; } fatbin_report;

/* Loads the best image into the current context, trying the next if the driver refuses one. *module is a CUmodule. */
FATBIN_API int fatbin_load(const void *bundle, size_t size, void **module, fatbin_report *report);

/* Says which image a GPU would take, with no driver present. `capability` is 86 for 8.6, and `driver_version` is as
   cuDriverGetVersion gives it: 12040. It goes by labels and the manifest, and checks no hash. */
FATBIN_API int fatbin_select(const void *bundle, size_t size, int capability, int driver_version,
                             fatbin_report *report);

/* As fatbin_select, for one of this machine's devices. It initialises the driver, and makes no context. */
FATBIN_API int fatbin_select_device(const void *bundle, size_t size, int ordinal, fatbin_report *report);

/* As fatbin_select, and gives the image itself, unpacked and checked, with a NUL after it. Pass *image to free. */
FATBIN_API int fatbin_extract(const void *bundle, size_t size, int capability, int driver_version, void **image,
                              size_t *image_size, fatbin_report *report);

#ifdef __cplusplus
}
#endif
#endif

#if defined(FATBIN_LOADER_IMPLEMENTATION) && !defined(FATBIN_LOADER_IMPLEMENTED)
#define FATBIN_LOADER_IMPLEMENTED

#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

/* ---- Tables. Capabilities are written as 86, and CUDA and ISA versions as 1204 for 12.4. ---- */

typedef struct { int cuda, isa, branch; } fatbin__release;
typedef struct { int sm, first_cuda, last_cuda, jetson, renamed; } fatbin__architecture;

/* Generated from fatbin/targets/data by `make tables`: */
static const fatbin__release fatbin__releases[] = {
  {1002,605,440}, {1100,700,450}, {1101,701,455}, {1102,702,460}, {1103,703,465}, {1104,704,470}, {1105,705,495},
  {1106,706,510}, {1107,707,515}, {1108,708,520}, {1200,800,525}, {1201,801,530}, {1202,802,535}, {1203,803,545},
  {1204,804,550}, {1205,805,555}, {1206,805,560}, {1207,806,565}, {1208,807,570}, {1209,808,575}, {1300,900,580},
  {1301,901,590}, {1302,902,595}, {1303,903,610}, {1304,904,615}, {1305,905,620}
};
static const fatbin__architecture fatbin__architectures[] = {
  {30,1002,1104,0,0}, {32,1002,1104,0,0}, {35,1002,1104,0,0}, {37,1002,1104,0,0}, {50,1002,1300,0,0},
  {52,1002,1300,0,0}, {53,1002,1300,1,0}, {60,1002,1300,0,0}, {61,1002,1300,0,0}, {62,1002,1300,1,0},
  {70,1002,1300,0,0}, {72,1002,1300,1,0}, {75,1002,0,0,0}, {80,1100,0,0,0}, {86,1101,0,0,0}, {87,1104,0,1,0},
  {88,1300,0,0,0}, {89,1108,0,0,0}, {90,1108,0,0,0}, {100,1208,0,0,0}, {101,1208,1209,1,110}, {103,1209,0,0,0},
  {107,1304,0,0,0}, {110,1300,0,1,0}, {120,1208,0,0,0}, {121,1209,0,0,0}
};
static const uint32_t fatbin__sha256_start[] = {
  0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19
};
static const uint32_t fatbin__sha256_rounds[] = {
  0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5, 0xd807aa98,
  0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174, 0xe49b69c1, 0xefbe4786,
  0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da, 0x983e5152, 0xa831c66d, 0xb00327c8,
  0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967, 0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13,
  0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85, 0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819,
  0xd6990624, 0xf40e3585, 0x106aa070, 0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a,
  0x5b9cca4f, 0x682e6ff3, 0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7,
  0xc67178f2
};
/* End of the generated part. */

#define FATBIN__COUNT(table) (sizeof(table) / sizeof *(table))
#define FATBIN__VERSION(number) (number) / 100, (number) % 100
#define FATBIN__CAPABILITY(number) (number) / 10, (number) % 10

enum {
  FATBIN__INVALID_VALUE = 1, FATBIN__NO_MEMORY = 2, FATBIN__NO_DEVICE = 100, FATBIN__INVALID_IMAGE = 200,
  FATBIN__NO_BINARY = 209, FATBIN__INVALID_PTX = 218, FATBIN__NO_JIT = 221, FATBIN__PTX_TOO_NEW = 222,
  FATBIN__JIT_DISABLED = 223, FATBIN__MISLABELLED = 300
};
enum { FATBIN__PTX = 1, FATBIN__CUBIN = 2, FATBIN__GROUP = 0x100 };
enum { FATBIN__ZLIB = 0x1000, FATBIN__LZ4 = 0x2000, FATBIN__ZSTD = 0x8000, FATBIN__OBFUSCATED = 0x10000 };
enum { FATBIN__MAX_IMAGES = 4096, FATBIN__MAX_UNPACKED = 1 << 30, FATBIN__ROW = 48 };

/* ---- Bytes. All input is read through these, and a span that would not fit has no data. ---- */

typedef struct { const unsigned char *data; size_t size; } fatbin__span;

static fatbin__span fatbin__bytes(const void *data, size_t size) {
  fatbin__span span;
  span.data = (const unsigned char *)data;
  span.size = size;
  return span;
}

static fatbin__span fatbin__cut(fatbin__span whole, uint64_t offset, uint64_t size) {
  int fits = whole.data && offset <= whole.size && size <= whole.size - offset;
  return fits ? fatbin__bytes(whole.data + offset, size) : fatbin__bytes(NULL, 0);
}

static fatbin__span fatbin__from(fatbin__span whole, uint64_t offset) {
  return fatbin__cut(whole, offset, whole.size - offset);
}

/* A field of `width` bytes; 0 if it lies outside. */
static inline uint64_t fatbin__field(fatbin__span span, size_t offset, size_t width) {
  uint64_t value = 0;
  if (offset <= span.size && width <= span.size - offset) memcpy(&value, span.data + offset, width);
  return value;
}

static inline int fatbin__starts(fatbin__span span, const char *text, size_t size) {
  return span.size >= size && !memcmp(span.data, text, size);
}

/* What follows the first `text`. */
static fatbin__span fatbin__after(fatbin__span span, const char *text) {
  size_t size = strlen(text);
  while (span.size && !fatbin__starts(span, text, size)) span = fatbin__from(span, 1);
  return fatbin__from(span, size);
}

static int fatbin__take(fatbin__span *rest, const char *text) {
  int found = fatbin__starts(*rest, text, strlen(text));
  if (found) *rest = fatbin__from(*rest, strlen(text));
  return found;
}

/* Up to three digits; -1 if there are none. */
static int fatbin__take_number(fatbin__span *rest) {
  int number = -1, digits;
  for (digits = 0; digits < 3 && fatbin__field(*rest, 0, 1) - '0' < 10; digits++, *rest = fatbin__from(*rest, 1))
    number = (digits ? number * 10 : 0) + rest->data[0] - '0';
  return number;
}

static int fatbin__take_version(fatbin__span *rest) {
  int major = fatbin__take_number(rest), minor = fatbin__take(rest, ".") ? fatbin__take_number(rest) : -1;
  return major < 0 || minor < 0 ? 0 : major * 100 + minor;
}

static uint64_t fatbin__align(uint64_t size) { return (size + 7) / 8 * 8; }

/* ---- Checksums. ---- */

static uint32_t fatbin__crc32(fatbin__span span) {
  uint32_t crc = 0xffffffff;
  for (size_t i = 0; i < span.size; i++) {
    crc ^= span.data[i];
    for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
  }
  return ~crc;
}

static uint32_t fatbin__rotate(uint32_t word, int by) { return word >> by | word << (32 - by); }

static void fatbin__sha256_block(uint32_t state[8], const unsigned char *block) {
  uint32_t w[64], a = state[0], b = state[1], c = state[2], d = state[3];
  uint32_t e = state[4], f = state[5], g = state[6], h = state[7];
  for (int i = 0; i < 16; i++, block += 4)
    w[i] = __builtin_bswap32((uint32_t)fatbin__field(fatbin__bytes(block, 4), 0, 4));
  for (int i = 16; i < 64; i++)
    w[i] = w[i - 16] + (fatbin__rotate(w[i - 15], 7) ^ fatbin__rotate(w[i - 15], 18) ^ w[i - 15] >> 3) + w[i - 7] +
           (fatbin__rotate(w[i - 2], 17) ^ fatbin__rotate(w[i - 2], 19) ^ w[i - 2] >> 10);
  for (int i = 0; i < 64; i++) {
    uint32_t first = h + (fatbin__rotate(e, 6) ^ fatbin__rotate(e, 11) ^ fatbin__rotate(e, 25)) +
                     ((e & f) | (~e & g)) + fatbin__sha256_rounds[i] + w[i];
    uint32_t second =
        (fatbin__rotate(a, 2) ^ fatbin__rotate(a, 13) ^ fatbin__rotate(a, 22)) + ((a & b) | (c & (a | b)));
    h = g, g = f, f = e, e = d + first, d = c, c = b, b = a, a = first + second;
  }
  state[0] += a, state[1] += b, state[2] += c, state[3] += d, state[4] += e, state[5] += f, state[6] += g,
      state[7] += h;
}

static int fatbin__has_sha256(fatbin__span span, const unsigned char *digest) {
  uint32_t state[8];
  unsigned char tail[128] = {0};
  size_t whole = span.size / 64 * 64, left = span.size - whole, end = left < 56 ? 64 : 128, i;
  memcpy(state, fatbin__sha256_start, sizeof state);
  for (i = 0; i < whole; i += 64) fatbin__sha256_block(state, span.data + i);
  memcpy(tail, span.data + whole, left);
  tail[left] = 0x80;
  for (i = 0; i < 8; i++) tail[end - 1 - i] = (unsigned char)((uint64_t)span.size * 8 >> 8 * i);
  for (i = 0; i < end; i += 64) fatbin__sha256_block(state, tail + i);
  for (i = 0; i < 32; i++)
    if (digest[i] != (state[i / 4] >> (24 - i % 4 * 8) & 0xff)) return 0;
  return 1;
}

/* ---- Codecs. Each fills all `size` bytes of `out`, or returns 0. ---- */

/* A length that does not fit its four bits goes on in bytes, up to the first that is not 255. */
static size_t fatbin__lz4_length(fatbin__span *in, size_t length) {
  for (uint64_t more = length == 15 ? 255 : 0; more == 255; *in = fatbin__from(*in, 1))
    length += more = fatbin__field(*in, 0, 1);
  return length;
}

static int fatbin__lz4(fatbin__span in, unsigned char *out, size_t size) {
  size_t done = 0;
  while (in.size) {
    unsigned token = in.data[0];
    in = fatbin__from(in, 1);
    size_t literals = fatbin__lz4_length(&in, token >> 4);
    if (!in.data || literals > in.size || literals > size - done) return 0;
    memcpy(out + done, in.data, literals);
    done += literals;
    if (literals == in.size) return done == size;
    size_t back = fatbin__field(in, literals, 2);
    in = fatbin__from(in, literals + 2);
    size_t length = fatbin__lz4_length(&in, token & 15) + 4;
    if (!back || back > done || length > size - done) return 0;
    if (back >= length) memcpy(out + done, out + done - back, length);
    else for (size_t i = done; i < done + length; i++) out[i] = out[i - back];
    done += length;
  }
  return 0;
}

/* ISO C has no cast from dlsym's result to a function pointer. */
static int fatbin__bind(void *library, const char *name, void *function) {
  void *symbol = library ? dlsym(library, name) : NULL;
  memcpy(function, &symbol, sizeof symbol);
  return symbol != NULL;
}

static const char *fatbin__codec_library(int codec) { return codec == FATBIN__ZSTD ? "libzstd.so.1" : "libz.so.1"; }

static int fatbin__system_codec(void *library, int codec, fatbin__span in, unsigned char *out, size_t size) {
  size_t (*zstd)(void *, size_t, const void *, size_t);
  int (*zlib)(unsigned char *, unsigned long *, const unsigned char *, unsigned long);
  unsigned long filled = size;
  if (codec == FATBIN__ZSTD)
    return fatbin__bind(library, "ZSTD_decompress", &zstd) && zstd(out, size, in.data, in.size) == size;
  return fatbin__bind(library, "uncompress", &zlib) && !zlib(out, &filled, in.data, in.size) && filled == size;
}

/* ---- What an image says of itself. ---- */

/* `kind` is 0 for code that we cannot judge. `version` is the ISA of PTX, and the toolkit of a cubin if it is known. */
typedef struct { int kind, sm, suffix, version, relocatable; } fatbin__label;

static int fatbin__is_cubin(fatbin__span data) {
  return fatbin__starts(data, "\177ELF\2\1", 6) && fatbin__field(data, 18, 2) == 190;
}

/* Whether the records of .nv.compat hold attribute 9, which marks an `a` target. */
static int fatbin__is_specific(fatbin__span compat) {
  while (compat.size >= 4 && (fatbin__field(compat, 1, 3) != 0x109 || compat.data[0] == 4))
    compat = fatbin__from(compat, 4 + (compat.data[0] == 4 ? (fatbin__field(compat, 2, 2) + 3) / 4 * 4 : 0));
  return compat.size >= 4;
}

/* The driver is given no length, so each table and section has to lie inside. Cuts `data` to the cubin's end. */
static int fatbin__read_cubin(fatbin__span *data, fatbin__label *label) {
  uint64_t flags = fatbin__field(*data, 48, 4), start = fatbin__field(*data, 40, 8),
           count = fatbin__field(*data, 60, 2);
  uint64_t toolkit = fatbin__field(*data, 20, 4), segments = fatbin__field(*data, 32, 8);
  int modern = fatbin__field(*data, 8, 1) >= 8, specific = (flags & (modern ? 0x8 : 0x800)) != 0;
  fatbin__span note = fatbin__bytes(NULL, 0), table;
  char family[16];
  if (start && !count) count = fatbin__field(fatbin__from(*data, start), 32, 4);
  table = fatbin__cut(*data, start, start ? count * 64 : 0);
  if (!fatbin__is_cubin(*data) || data->size < 64 || !table.data || segments > data->size) return 0;
  uint64_t end = start + table.size > 64 ? start + table.size : 64;
  if (end < segments + fatbin__field(*data, 56, 2) * 56) end = segments + fatbin__field(*data, 56, 2) * 56;
  for (; table.size; table = fatbin__from(table, 64)) {
    uint64_t type = fatbin__field(table, 4, 4), offset = fatbin__field(table, 24, 8),
             size = fatbin__field(table, 32, 8);
    int empty = type == 8 || type == 0x70000007 || type == 0x70000009 || type == 0x7000000a || type == 0x70000015;
    if (empty || !type || !size) continue;
    fatbin__span section = fatbin__cut(*data, offset, size);
    if (!section.data) return 0;
    if (end < offset + size) end = offset + size;
    if (type == 7 && !note.data && fatbin__field(section, 8, 4) == 2000) note = section;
    if (type == 0x70000086 && modern) specific |= fatbin__is_specific(section);
  }
  label->kind = FATBIN__CUBIN;
  label->sm = flags >> (modern ? 8 : 0) & 0xff;
  label->relocatable = fatbin__field(*data, 16, 2) == 1;
  snprintf(family, sizeof family, "sm_%df", label->sm); /* Only ptxas's own options tell of `f`. */
  label->suffix = specific ? 'a' : modern && fatbin__after(note, family).data ? 'f' : 0;
  note = fatbin__after(note, "release ");
  label->version = modern               ? fatbin__take_version(&note)
                   : toolkit - 11 < 989 ? (int)(toolkit / 10 * 100 + toolkit % 10)
                                        : 0;
  *data = fatbin__cut(*data, 0, end);
  return data->data != NULL;
}

static fatbin__span *fatbin__skip_gaps(fatbin__span *rest) {
  for (;;) {
    if (fatbin__take(rest, "//")) *rest = fatbin__after(*rest, "\n");
    else if (fatbin__take(rest, "/*")) *rest = fatbin__after(*rest, "*/");
    else if (rest->size && rest->data[0] && strchr(" \t\n\v\f\r", rest->data[0])) *rest = fatbin__from(*rest, 1);
    else return rest;
  }
}

/* Cuts `data` to the text, which ends at a NUL. */
static int fatbin__read_ptx(fatbin__span *data, fatbin__label *label) {
  const void *end = data->size ? memchr(data->data, 0, data->size) : NULL;
  if (end) data->size = (size_t)((const unsigned char *)end - data->data);
  fatbin__take(data, "\xef\xbb\xbf");
  fatbin__span rest = *data;
  if (!fatbin__take(fatbin__skip_gaps(&rest), ".version")) return 0;
  label->version = fatbin__take_version(fatbin__skip_gaps(&rest));
  if (!label->version || !fatbin__take(fatbin__skip_gaps(&rest), ".target")) return 0;
  while (rest.size && !fatbin__take(fatbin__skip_gaps(&rest), "sm_") && !fatbin__take(&rest, "compute_"))
    rest = fatbin__after(rest, ",");
  label->kind = FATBIN__PTX;
  label->sm = fatbin__take_number(&rest);
  label->suffix = fatbin__take(&rest, "a") ? 'a' : fatbin__take(&rest, "f") ? 'f' : 0;
  label->relocatable = 0;
  return label->sm >= 10;
}

static int fatbin__read_image(fatbin__span *data, fatbin__label *label) {
  return fatbin__is_cubin(*data) ? fatbin__read_cubin(data, label) : fatbin__read_ptx(data, label);
}

/* ---- Listing a bundle's images. Only headers are read. Each reader returns NULL, or what is wrong. ---- */

/* Why an image was refused. Up to FATBIN__ASSEMBLED_BY these are in the nature of a bundle, and no fault. */
typedef enum {
  FATBIN__UNTRIED, FATBIN__FOREIGN, FATBIN__UNFIT, FATBIN__FORCED, FATBIN__DISABLED, FATBIN__RELOCATABLE, FATBIN__ISA,
  FATBIN__ASSEMBLED_BY, FATBIN__NO_CODEC, FATBIN__DAMAGED, FATBIN__WRONG_LABEL, FATBIN__CHANGED, FATBIN__REFUSED
} fatbin__reason;

typedef struct {
  fatbin__label label;
  fatbin__span stored, options, manifest;
  uint64_t unpacked, member_offset, member_size; /* The last is 0 unless it is a member of a group. */
  size_t first;                                  /* The first image of its container. */
  int codec, error;
  fatbin__reason reason;
} fatbin__image;

/* One call's work. Nothing in it outlives the call. */
typedef struct {
  fatbin__image *images;
  size_t count, capacity;
  int sm, cuda, thorough, out_of_memory;
  char device[160], jit_log[400];
  const fatbin__image *logged;      /* The image that `jit_log` is about. */
  unsigned char *buffer;            /* The stream that was unpacked last, which a group's members share, */
  const unsigned char *buffer_from; /* and where it is stored. */
} fatbin__job;

static const char *fatbin__add(fatbin__job *job, const fatbin__image *image) {
  if (job->count == FATBIN__MAX_IMAGES) return "it has more than 4,096 images, which is the limit";
  if (job->count == job->capacity) {
    void *grown = realloc(job->images, (job->capacity = job->count ? job->count * 2 : 32) * sizeof *image);
    if ((job->out_of_memory = !grown)) return "there is no memory to list it";
    job->images = (fatbin__image *)grown;
  }
  job->images[job->count++] = *image;
  return NULL;
}

/* Fills in what an entry's header says, and returns where its identifier and options end; 0 if they are damaged. */
static uint64_t fatbin__read_header(fatbin__span header, fatbin__image *image) {
  uint64_t kind = fatbin__field(header, 0, 2), flags = fatbin__field(header, 40, 8), sm = fatbin__field(header, 28, 4);
  uint64_t record = fatbin__field(header, 20, 4), name = fatbin__field(header, 32, 4);
  uint64_t end = name ? name + fatbin__align(fatbin__field(header, 36, 4) + 1) : 64;
  uint64_t start = record ? fatbin__field(header, record, 4) : 0, size = fatbin__field(header, record + 4, 4);
  image->label.sm = sm < 1000 ? (int)sm : 0;
  image->label.kind = kind <= FATBIN__CUBIN && image->label.sm && !(flags & FATBIN__OBFUSCATED) ? (int)kind : 0;
  image->label.suffix = flags & 0x100000 ? 'a' : flags & 0x200000 ? 'f' : 0;
  image->label.version =
      kind == FATBIN__PTX ? (int)(fatbin__field(header, 26, 2) * 100 + fatbin__field(header, 24, 2)) : 0;
  image->options = fatbin__cut(header, start, start ? size : 0);
  if (record && end < record + 8) end = record + 8;
  if (start && end < start + fatbin__align(size + 1)) end = start + fatbin__align(size + 1);
  return header.size >= 64 && image->options.data && record + 8 <= header.size ? end : 0;
}

static const char *fatbin__list_group(fatbin__job *job, fatbin__span header, fatbin__image *image) {
  uint64_t start = fatbin__field(header, 20, 4), count = fatbin__field(header, start, 4);
  fatbin__span table = fatbin__from(fatbin__cut(header, start, fatbin__field(header, start + 4, 4)), 8);
  const char *fault = table.data ? NULL : "a group's table is damaged";
  for (; count && !fault; count--) {
    uint64_t end = fatbin__read_header(table, image);
    image->member_offset = fatbin__field(table, 4, 4);
    image->member_size = fatbin__field(table, 8, 8);
    fault = end && image->member_size ? fatbin__add(job, image) : "a group's table is damaged";
    table = fatbin__from(table, end);
  }
  return fault;
}

static const char *fatbin__read_manifest(const fatbin__job *job, fatbin__span spare, fatbin__span *rows) {
  uint64_t count = fatbin__field(spare, 12, 4);
  fatbin__span body = fatbin__cut(spare, 24, count * FATBIN__ROW + fatbin__field(spare, 16, 4));
  if (fatbin__field(spare, 8, 4) != 1) return "its manifest is of a later version; update fatbin_loader.h";
  if (!body.data || count > FATBIN__MAX_IMAGES || (job->thorough && fatbin__crc32(body) != fatbin__field(spare, 20, 4)))
    return "its manifest is damaged";
  *rows = fatbin__cut(body, 0, count * FATBIN__ROW);
  return NULL;
}

static const char *fatbin__list_fatbin(fatbin__job *job, fatbin__span data) {
  fatbin__span rest = fatbin__cut(data, 16, fatbin__field(data, 8, 8)), rows = fatbin__bytes(NULL, 0);
  const char *fault = NULL;
  fatbin__image image;
  memset(&image, 0, sizeof image);
  image.first = job->count;
  if (!rest.data) return "it is cut short";
  if (fatbin__field(data, 4, 4) != 0x100001) return "its header is damaged";
  while (rest.size && !fault) {
    fatbin__span header = fatbin__cut(rest, 0, fatbin__field(rest, 4, 4));
    fatbin__span payload = fatbin__cut(rest, header.size, fatbin__field(rest, 8, 8));
    uint64_t flags = fatbin__field(header, 40, 8);
    if (flags & FATBIN__OBFUSCATED) flags = 0;
    image.codec = flags & FATBIN__ZLIB ? FATBIN__ZLIB : flags & FATBIN__LZ4 ? FATBIN__LZ4 : (int)(flags & FATBIN__ZSTD);
    image.stored = image.codec ? fatbin__cut(payload, 0, fatbin__field(header, 16, 4)) : payload;
    image.unpacked = fatbin__field(header, 56, 8);
    image.member_size = 0;
    if (header.size < 64 || !image.stored.data) return "an entry is damaged or cut short";
    if (fatbin__field(header, 0, 2) == FATBIN__GROUP) {
      fault = fatbin__list_group(job, header, &image);
    } else {
      uint64_t end = fatbin__read_header(header, &image);
      fatbin__span spare = fatbin__from(header, end);
      fault = end ? fatbin__add(job, &image) : "an entry's header is damaged";
      if (!fault && fatbin__starts(spare, "FATBINMF", 8)) fault = fatbin__read_manifest(job, spare, &rows);
    }
    rest = fatbin__from(rest, header.size + payload.size);
  }
  for (size_t i = image.first; i < job->count; i++) job->images[i].manifest = rows;
  return fault;
}

static int fatbin__is_fatbin(fatbin__span data) { return fatbin__field(data, 0, 4) == 0xba55ed50; }
static int fatbin__is_offload(fatbin__span data) { return fatbin__field(data, 0, 4) == 0xad10ff10; }

static const char *fatbin__list_bare(fatbin__job *job, fatbin__span data, int may_be_foreign) {
  fatbin__image image;
  memset(&image, 0, sizeof image);
  image.stored = data;
  if (!fatbin__read_image(&image.stored, &image.label)) {
    if (fatbin__is_cubin(data)) return "a cubin is damaged or cut short";
    if (!may_be_foreign) return "it is not a fatbin, an LLVM offload binary, a cubin or PTX";
    memset(&image.label, 0, sizeof image.label);
  }
  return fatbin__add(job, &image);
}

/* Takes either the bare images or the fatbins. An entry's kind follows a file's name, so only its bytes count. */
static const char *fatbin__list_offload(fatbin__job *job, fatbin__span rest, int fatbins) {
  const char *fault = NULL;
  while (fatbin__is_offload(rest) && !fault) {
    fatbin__span binary = fatbin__cut(rest, 0, fatbin__field(rest, 8, 8));
    fatbin__span entries = fatbin__from(binary, fatbin__field(binary, 16, 8));
    uint64_t version = fatbin__field(rest, 4, 4), count = version == 1 ? 1 : fatbin__field(binary, 24, 8);
    if (version != 1 && version != 2) return "it is an LLVM offload binary of a version other than 1 and 2";
    if (binary.size < 32 || count > entries.size / 40) return "an LLVM offload binary is damaged or cut short";
    for (; count && !fault; count--, entries = fatbin__from(entries, 40)) {
      fatbin__span image = fatbin__cut(binary, fatbin__field(entries, 24, 8), fatbin__field(entries, 32, 8));
      if (version == 2 && fatbin__field(entries, 4, 4) & 1) continue;
      if (!image.data) return "an image lies outside its LLVM offload binary";
      if (fatbin__is_fatbin(image) != fatbins) continue;
      fault = fatbins ? fatbin__list_fatbin(job, image) : fatbin__list_bare(job, image, 1);
    }
    rest = fatbin__from(rest, fatbin__align(binary.size));
  }
  return fault;
}

static const char *fatbin__list(fatbin__job *job, fatbin__span data) {
  if (fatbin__is_fatbin(data)) return fatbin__list_fatbin(job, data);
  if (!fatbin__is_offload(data)) return fatbin__list_bare(job, data, 0);
  const char *fault = fatbin__list_offload(job, data, 0);
  return fault ? fault : fatbin__list_offload(job, data, 1);
}

/* ---- Ranking, as fatbin/targets/ranking.py does it. ---- */

enum { FATBIN__LOADS, FATBIN__UNVERIFIED, FATBIN__NEVER };

static const fatbin__architecture *fatbin__find_architecture(int sm) {
  static const fatbin__architecture unlisted = {0, 0, 0, 0, 0};
  for (size_t i = 0; i < FATBIN__COUNT(fatbin__architectures); i++)
    if (fatbin__architectures[i].sm == sm) return &fatbin__architectures[i];
  return &unlisted;
}

static int fatbin__fit(const fatbin__label *label, int sm) {
  if (label->sm > sm) return FATBIN__NEVER;
  if (label->sm == sm || (label->kind == FATBIN__PTX && !label->suffix)) return FATBIN__LOADS;
  const fatbin__architecture *ours = fatbin__find_architecture(label->sm);
  if (ours->renamed == sm) return FATBIN__UNVERIFIED;
  if (label->suffix == 'a' || label->sm / 10 != sm / 10) return FATBIN__NEVER;
  if (ours->jetson || fatbin__find_architecture(sm)->jetson) return label->suffix ? FATBIN__NEVER : FATBIN__UNVERIFIED;
  return FATBIN__LOADS;
}

/* Lower is better: a promise before none, a cubin before PTX, the nearest target, then `a`, `f`, plain. */
static int fatbin__preference(const fatbin__label *label, int fit) {
  return ((fit * 2 + (label->kind == FATBIN__PTX)) * 1000 + 999 - label->sm) * 3 +
         (label->suffix ? label->suffix == 'f' : 2);
}

static int fatbin__newest_isa(int cuda) {
  for (size_t i = 0; i < FATBIN__COUNT(fatbin__releases); i++)
    if (fatbin__releases[i].cuda == cuda) return fatbin__releases[i].isa;
  return cuda - 400;
}

static int fatbin__same_target(const fatbin__label *one, const fatbin__label *other) {
  return one->kind == other->kind && one->sm == other->sm && one->suffix == other->suffix;
}

/* The manifest's row for an image: the nth image of a target has the nth row of that target. */
static fatbin__span fatbin__find_row(const fatbin__job *job, const fatbin__image *image) {
  size_t earlier = 0;
  fatbin__span row = image->manifest;
  for (const fatbin__image *other = job->images + image->first; row.size && other < image; other++)
    earlier += (size_t)fatbin__same_target(&other->label, &image->label);
  for (; row.size; row = fatbin__from(row, FATBIN__ROW))
    if ((int)fatbin__field(row, 36, 2) == image->label.kind && (int)fatbin__field(row, 38, 2) == image->label.sm &&
        row.data[40] == image->label.suffix && !earlier--)
      break;
  return row;
}

static int fatbin__refuse(fatbin__image *image, fatbin__reason reason, int error) {
  image->reason = reason;
  return image->error = error;
}

/* Gives the payload with its padding. With no `content`, only finds out whether the codec is there. */
static int fatbin__unpack(fatbin__job *job, fatbin__image *image, fatbin__span *content) {
  int external = image->codec && image->codec != FATBIN__LZ4, intact = 1;
  void *library = external ? dlopen(fatbin__codec_library(image->codec), RTLD_NOW) : NULL;
  if (external && !library) return fatbin__refuse(image, FATBIN__NO_CODEC, FATBIN__INVALID_IMAGE);
  if (content && image->codec && job->buffer_from != image->stored.data) {
    free(job->buffer);
    intact = image->unpacked - 1 < FATBIN__MAX_UNPACKED && (external || image->unpacked / 255 <= image->stored.size);
    job->buffer = intact ? (unsigned char *)malloc(image->unpacked) : NULL;
    job->out_of_memory = intact && !job->buffer;
    intact = job->buffer &&
             (external ? fatbin__system_codec(library, image->codec, image->stored, job->buffer, image->unpacked)
                       : fatbin__lz4(image->stored, job->buffer, image->unpacked));
    job->buffer_from = intact ? image->stored.data : NULL;
  }
  if (library) dlclose(library);
  if (content && intact) {
    *content = image->codec ? fatbin__bytes(job->buffer, image->unpacked) : image->stored;
    if (image->member_size) *content = fatbin__cut(*content, image->member_offset, image->member_size);
  }
  return intact ? 0 : fatbin__refuse(image, FATBIN__DAMAGED, FATBIN__INVALID_IMAGE);
}

/* Gives the image, if it is what its label and its row say. */
static int fatbin__read_checked(fatbin__job *job, fatbin__image *image, fatbin__span row, fatbin__span *content) {
  fatbin__label *label = &image->label, actual;
  if (fatbin__unpack(job, image, content)) return image->error;
  if (!fatbin__read_image(content, &actual)) return fatbin__refuse(image, FATBIN__DAMAGED, FATBIN__INVALID_IMAGE);
  if (label->kind == FATBIN__CUBIN) {
    label->version = actual.version, label->relocatable = actual.relocatable;
    if (label->suffix == 'f' && !actual.suffix) actual.suffix = 'f'; /* A linker's cubin does not record its `f`. */
  }
  if (!fatbin__same_target(label, &actual) || label->version != actual.version)
    return fatbin__refuse(image, FATBIN__WRONG_LABEL, FATBIN__MISLABELLED);
  if (row.size && !fatbin__has_sha256(*content, row.data))
    return fatbin__refuse(image, FATBIN__CHANGED, FATBIN__INVALID_IMAGE);
  return 0;
}

/* 0 if the driver should take an image that suits the GPU. In a thorough job, `content` is then the image. */
static int fatbin__judge(fatbin__job *job, fatbin__image *image, int jit, fatbin__span *content) {
  fatbin__label *label = &image->label;
  fatbin__span row = fatbin__find_row(job, image);
  int read = label->kind == FATBIN__CUBIN && !row.size;
  if (read && fatbin__read_checked(job, image, row, content)) return image->error;
  if (label->kind == FATBIN__PTX) {
    if (!jit) return fatbin__refuse(image, FATBIN__DISABLED, FATBIN__JIT_DISABLED);
    if (label->version > fatbin__newest_isa(job->cuda)) return fatbin__refuse(image, FATBIN__ISA, FATBIN__PTX_TOO_NEW);
  } else {
    if (row.size) label->version = row.data[41] * 100 + row.data[42], label->relocatable = row.data[43];
    if (label->relocatable) return fatbin__refuse(image, FATBIN__RELOCATABLE, FATBIN__NO_BINARY);
    if (label->version / 100 > job->cuda / 100)
      return fatbin__refuse(image, FATBIN__ASSEMBLED_BY, FATBIN__INVALID_IMAGE);
  }
  return read ? 0 : job->thorough ? fatbin__read_checked(job, image, row, content) : fatbin__unpack(job, image, NULL);
}

/* The best image that has not been refused yet. */
static fatbin__image *fatbin__next(fatbin__job *job, int cubins) {
  fatbin__image *best = NULL;
  int lowest = 0;
  for (size_t i = 0; i < job->count; i++) {
    fatbin__image *image = &job->images[i];
    if (image->reason) continue;
    int fit = fatbin__fit(&image->label, job->sm), preference = fatbin__preference(&image->label, fit);
    if (!image->label.kind) fatbin__refuse(image, FATBIN__FOREIGN, FATBIN__NO_BINARY);
    else if (fit == FATBIN__NEVER) fatbin__refuse(image, FATBIN__UNFIT, FATBIN__NO_BINARY);
    else if (image->label.kind == FATBIN__CUBIN && !cubins) fatbin__refuse(image, FATBIN__FORCED, FATBIN__NO_BINARY);
    else if (!best || preference < lowest) best = image, lowest = preference;
  }
  return best;
}

/* ---- The driver. ---- */

static struct {
  int complete;
  int (*init)(unsigned);
  int (*version)(int *);
  int (*current_device)(int *);
  int (*device)(int *, int);
  int (*name)(char *, int, int);
  int (*attribute)(int *, int, int);
  int (*load)(void **, const void *, unsigned, int *, void **);
  int (*error_name)(int, const char **);
} fatbin__cuda;

/* Never libcuda.so, which is often the toolkit's stub; and never cuCtxGetDevice_v2, which has another prototype. */
static void fatbin__open_driver(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  fatbin__cuda.complete = fatbin__bind(library, "cuInit", &fatbin__cuda.init) &&
                          fatbin__bind(library, "cuDriverGetVersion", &fatbin__cuda.version) &&
                          fatbin__bind(library, "cuCtxGetDevice", &fatbin__cuda.current_device) &&
                          fatbin__bind(library, "cuDeviceGet", &fatbin__cuda.device) &&
                          fatbin__bind(library, "cuDeviceGetName", &fatbin__cuda.name) &&
                          fatbin__bind(library, "cuDeviceGetAttribute", &fatbin__cuda.attribute) &&
                          fatbin__bind(library, "cuModuleLoadDataEx", &fatbin__cuda.load) &&
                          fatbin__bind(library, "cuGetErrorName", &fatbin__cuda.error_name);
}

static const char *fatbin__error_name(int status) {
  const char *name = NULL;
  return !fatbin__cuda.error_name(status, &name) && name ? name : "error";
}

static int fatbin__hand_over(fatbin__job *job, const fatbin__image *image, const void *content, void **module) {
  char log[sizeof job->jit_log] = "";
  int keys[5] = {5, 6}; /* The error log and its size, then the ptxas options that the driver has a word for. */
  void *values[5] = {log, (void *)(sizeof log - 1)};
  unsigned count = 2;
  if (image->label.kind == FATBIN__PTX) {
    fatbin__span rest = fatbin__after(image->options, "-maxrregcount");
    while (fatbin__take(&rest, "=") || fatbin__take(&rest, " ")) continue;
    int registers = fatbin__take_number(&rest);
    if (registers > 0) keys[count] = 0, values[count++] = (void *)(size_t)registers;
    if (fatbin__after(image->options, "-device-debug").data || fatbin__after(image->options, "-g ").data ||
        fatbin__starts(fatbin__from(image->options, image->options.size - 2), "-g", 2))
      keys[count] = 11, values[count++] = (void *)1;
    if (fatbin__after(image->options, "-lineinfo").data || fatbin__after(image->options, "-generate-line-info").data)
      keys[count] = 13, values[count++] = (void *)1;
  }
  int status = fatbin__cuda.load(module, content, count, keys, values);
  if (status && *log && !job->logged) memcpy(job->jit_log, log, sizeof log), job->logged = image;
  return status;
}

/* ---- Words, as fatbin/targets/advice.py has them. ---- */

typedef struct { char *text; size_t room; } fatbin__writer;

static fatbin__writer fatbin__write_to(char *text, size_t room) {
  fatbin__writer writer;
  *(writer.text = text) = 0;
  writer.room = room;
  return writer;
}

__attribute__((format(printf, 2, 3))) static void fatbin__say(fatbin__writer out, const char *format, ...) {
  size_t used = strlen(out.text);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(out.text + used, out.room - used, format, arguments);
  va_end(arguments);
}

/* Without printf, which would take longer than the choice itself. */
static const char *fatbin__name(const fatbin__label *label, char text[16]) {
  if (!label->kind) return strcpy(text, "an image");
  char *end = text + strlen(strcpy(text, label->kind == FATBIN__PTX ? "compute_" : "sm_"));
  for (int unit = label->sm > 99 ? 100 : label->sm > 9 ? 10 : 1; unit; unit /= 10)
    *end++ = (char)('0' + label->sm / unit % 10);
  end[0] = (char)label->suffix, end[1] = 0;
  return text;
}

static void fatbin__say_branch(fatbin__writer out, int cuda) {
  size_t known = FATBIN__COUNT(fatbin__releases);
  const char *later = cuda > fatbin__releases[known - 1].cuda ? "+" : "";
  while (known && fatbin__releases[known - 1].cuda > cuda) known--;
  fatbin__say(out, "%s%d%s", known ? "" : "before ", fatbin__releases[known ? known - 1 : 0].branch, later);
}

static void fatbin__say_gpu(fatbin__writer out, const fatbin__job *job) {
  fatbin__say(out, "%s%s%d.%d%s, on driver ", job->device, *job->device ? " (" : "", FATBIN__CAPABILITY(job->sm),
              *job->device ? ")" : "");
  fatbin__say_branch(out, job->cuda);
  fatbin__say(out, " (CUDA %d.%d)", FATBIN__VERSION(job->cuda));
}

static void fatbin__say_reach(fatbin__writer out, const fatbin__label *label) {
  int last = label->sm;
  for (size_t i = 0; i < FATBIN__COUNT(fatbin__architectures); i++)
    if (fatbin__architectures[i].sm > last && fatbin__fit(label, fatbin__architectures[i].sm) == FATBIN__LOADS)
      last = fatbin__architectures[i].sm;
  fatbin__say(out, "is for %d.%d ", FATBIN__CAPABILITY(label->sm));
  if (label->kind == FATBIN__PTX && !label->suffix) fatbin__say(out, "and later");
  else if (last == label->sm) fatbin__say(out, "only");
  else fatbin__say(out, "to %d.%d", FATBIN__CAPABILITY(last));
}

static void fatbin__say_reason(fatbin__writer out, const fatbin__job *job, const fatbin__image *image) {
  char name[16];
  int version = image->label.version;
  fatbin__say(out, "\n  %-12s ", fatbin__name(&image->label, name));
  switch (image->reason) {
    case FATBIN__UNTRIED: break;
    case FATBIN__FOREIGN: fatbin__say(out, "is of a kind that fatbin cannot judge or load"); break;
    case FATBIN__UNFIT: fatbin__say_reach(out, &image->label); break;
    case FATBIN__FORCED: fatbin__say(out, "is a cubin, and CUDA_FORCE_PTX_JIT is set"); break;
    case FATBIN__DISABLED: fatbin__say(out, "is PTX, and CUDA_DISABLE_PTX_JIT is set"); break;
    case FATBIN__RELOCATABLE: fatbin__say(out, "is relocatable, and has to be linked first"); break;
    case FATBIN__ISA:
      fatbin__say(out, "is PTX ISA %d.%d; this driver stops at %d.%d", FATBIN__VERSION(version),
                  FATBIN__VERSION(fatbin__newest_isa(job->cuda)));
      break;
    case FATBIN__ASSEMBLED_BY:
      fatbin__say(out, "was assembled by CUDA %d.%d, whose cubins this driver does not take", FATBIN__VERSION(version));
      break;
    case FATBIN__NO_CODEC:
      fatbin__say(out, "needs %s, which is not installed", fatbin__codec_library(image->codec));
      break;
    case FATBIN__DAMAGED: fatbin__say(out, "cannot be read: it is damaged"); break;
    case FATBIN__WRONG_LABEL: fatbin__say(out, "is mislabelled: it holds other code"); break;
    case FATBIN__CHANGED: fatbin__say(out, "has changed: its SHA-256 is not the one in the manifest"); break;
    case FATBIN__REFUSED:
      fatbin__say(out, "was refused by the driver (%s, %d)", fatbin__error_name(image->error), image->error);
      if (image == job->logged) fatbin__say(out, "\n    %s", job->jit_log);
  }
}

/* The CUDA version of the oldest driver that takes an image which was too new. */
static int fatbin__needs(const fatbin__image *image) {
  int version = image->label.version, cuda = version / 100 * 100,
      first = fatbin__find_architecture(image->label.sm)->first_cuda;
  if (image->reason == FATBIN__ISA) {
    cuda = version + 400;
    for (size_t i = FATBIN__COUNT(fatbin__releases); i-- && fatbin__releases[i].isa >= version;)
      cuda = fatbin__releases[i].cuda;
  }
  return cuda > first ? cuda : first;
}

static int fatbin__by_target(const void *one, const void *other) {
  const fatbin__image *a = *(const fatbin__image *const *)one, *b = *(const fatbin__image *const *)other;
  if (a->label.kind != b->label.kind) return b->label.kind - a->label.kind;
  if (a->label.sm != b->label.sm) return a->label.sm - b->label.sm;
  return a->label.suffix != b->label.suffix ? a->label.suffix - b->label.suffix : (a > b) - (a < b);
}

/* `sorted` has the GPU's own target among the images. */
static void fatbin__say_fix(fatbin__writer out, const fatbin__job *job, const fatbin__image **sorted) {
  char name[16], listed[80], rebuild[128];
  fatbin__writer list = fatbin__write_to(listed, sizeof listed), flag = fatbin__write_to(rebuild, sizeof rebuild);
  int seen = 0, no_jit = 0, targets = 0, own_is_new = 1, update = 0,
      last = fatbin__find_architecture(job->sm)->last_cuda;
  if (!last) last = fatbin__releases[FATBIN__COUNT(fatbin__releases) - 1].cuda;
  for (size_t i = 0; i <= job->count; i++) {
    const fatbin__image *image = sorted[i];
    int needs = image->reason == FATBIN__ISA || image->reason == FATBIN__ASSEMBLED_BY ? fatbin__needs(image) : 0;
    if (needs > job->cuda && needs <= last && (!update || needs < update)) update = needs;
    if (image->error == FATBIN__NO_JIT || image->error == FATBIN__JIT_DISABLED) no_jit = image->error;
    seen |= 1 << image->reason;
    if (image->label.kind != FATBIN__CUBIN) continue;
    if (image->reason && image->label.sm == job->sm && !image->label.suffix) own_is_new = 0;
    if (!i || !fatbin__same_target(&image->label, &sorted[i - 1]->label))
      fatbin__say(list, "%s%s", targets++ ? "," : "", fatbin__name(&image->label, name));
  }
  if (targets - own_is_new < 6) fatbin__say(flag, "with --arch %s", listed);
  else fatbin__say(flag, "with sm_%d added to the targets", job->sm);
  if (seen & (1 << FATBIN__FORCED | 1 << FATBIN__DISABLED)) {
    fatbin__say(out, "Unset CUDA_%s_PTX_JIT, or rebuild %s and PTX (the default)",
                seen & 1 << FATBIN__FORCED ? "FORCE" : "DISABLE", rebuild);
    update = 0;
  } else if (no_jit) {
    fatbin__say(out, "%s, or rebuild %s",
                no_jit == FATBIN__JIT_DISABLED
                    ? "Unset CUDA_DISABLE_PTX_JIT"
                    : "Install the driver's libnvidia-ptxjitcompiler (a container needs the `compute` capability)",
                rebuild);
    update = 0;
  } else if (seen & 1 << FATBIN__NO_CODEC) {
    fatbin__say(out, "Install that library, or pack the bundle again with --compress lz4");
  } else if (seen & 1 << FATBIN__ASSEMBLED_BY && job->cuda >= 1100) {
    fatbin__say(out, "Rebuild sm_%d with CUDA %d (--cuda %d)", job->sm, job->cuda / 100, job->cuda / 100);
  } else {
    fatbin__say(out, "Rebuild %s%s", rebuild, seen & 1 << FATBIN__ASSEMBLED_BY ? " and PTX" : "");
  }
  if (update) fatbin__say(out, ", or update the driver to "), fatbin__say_branch(out, update);
  fatbin__say(out, ".");
}

/* The fix always has room. If the reasons do not, those that only say "is for another GPU" are left out first. */
static void fatbin__explain(fatbin__writer out, const fatbin__job *job) {
  const fatbin__image **sorted = (const fatbin__image **)malloc((job->count + 1) * sizeof *sorted);
  fatbin__image own;
  char fix[200], line[600];
  fatbin__say(out, "the bundle has no image for ");
  fatbin__say_gpu(out, job);
  if (!sorted) return;
  memset(&own, 0, sizeof own);
  own.label.kind = FATBIN__CUBIN, own.label.sm = job->sm;
  for (size_t i = 0; i <= job->count; i++) sorted[i] = i < job->count ? &job->images[i] : &own;
  qsort(sorted, job->count + 1, sizeof *sorted, fatbin__by_target);
  fatbin__say_fix(fatbin__write_to(fix, sizeof fix), job, sorted);
  size_t start = strlen(out.text), room = out.room - strlen(fix) - sizeof "\n  ...\n";
  int brief = 0, full;
  do {
    out.text[start] = 0, full = 0;
    for (size_t i = 0; i <= job->count && !full; i++) {
      if (sorted[i] == &own || (brief && sorted[i]->reason == FATBIN__UNFIT)) continue;
      fatbin__say_reason(fatbin__write_to(line, sizeof line), job, sorted[i]);
      if (strstr(out.text, line)) continue;
      if (!(full = strlen(out.text) + strlen(line) > room)) fatbin__say(out, "%s", line);
    }
  } while (full && !brief++);
  fatbin__say(out, "%s\n%s", brief ? "\n  ..." : "", fix);
  free(sorted);
}

/* ---- The calls. ---- */

static int fatbin__is_set(const char *variable) {
  const char *value = getenv(variable);
  return value && *value && strcmp(value, "0");
}

static int fatbin__fail(fatbin_report *report, int status, const char *what, const char *why) {
  if (report) {
    report->target[0] = 0;
    fatbin__say(fatbin__write_to(report->message, sizeof report->message), "%s: %s", what, why);
  }
  return status;
}

static int fatbin__driver_failed(fatbin_report *report, int status) {
  const char *why = "the driver's call failed";
  switch (status) {
    case 3:
      why = "call cuInit and make a context current first. In a child forked after cuInit, CUDA cannot work";
      break;
    case 34: why = "libcuda.so.1 is the toolkit's stub; take its folder out of LD_LIBRARY_PATH"; break;
    case 100: why = "the driver sees no GPU; check CUDA_VISIBLE_DEVICES and nvidia-smi"; break;
    case 101: why = "there is no such device"; break;
    case 201: why = "no context is current on this thread; make one current first"; break;
    case 803:
      why = "libcuda.so.1 does not match the kernel's NVIDIA module; reboot, or remove the stale library";
      break;
    case 804: why = "this GPU does not support forward compatibility; remove the cuda-compat package"; break;
  }
  return fatbin__fail(report, status, fatbin__error_name(status), why);
}

/* Fills in the job's GPU: device `*ordinal`, or with NULL, that of the current context. */
static int fatbin__ask_driver(fatbin__job *job, const int *ordinal, fatbin_report *report) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  char name[128] = "";
  int device = 0, major = 0, minor = 0, version = 0, status;
  pthread_once(&once, fatbin__open_driver);
  if (!fatbin__cuda.complete)
    return fatbin__fail(report, FATBIN__NO_DEVICE, "no NVIDIA driver", "cannot load libcuda.so.1");
  status = ordinal ? fatbin__cuda.init(0) : fatbin__cuda.current_device(&device);
  if (!status && ordinal) status = fatbin__cuda.device(&device, *ordinal);
  if (status || (status = fatbin__cuda.version(&version)) ||
      (status = fatbin__cuda.name(name, sizeof name - 1, device)) ||
      (status = fatbin__cuda.attribute(&major, 75, device)) || (status = fatbin__cuda.attribute(&minor, 76, device)))
    return fatbin__driver_failed(report, status);
  job->sm = major * 10 + minor;
  job->cuda = version / 1000 * 100 + version % 1000 / 10;
  snprintf(job->device, sizeof job->device, "device %d, %s", device, name);
  return 0;
}

static double fatbin__seconds(void) {
  struct timeval now;
  gettimeofday(&now, NULL);
  return (double)now.tv_sec + (double)now.tv_usec / 1e6;
}

/* Loads the image. Returns 0, or the driver's error: if that is about this image alone, the image has been refused. */
static int fatbin__try(fatbin__job *job, fatbin__image *image, const void *content, void **module) {
  const char *level = getenv("FATBIN_LOG");
  double start = fatbin__seconds();
  int status = fatbin__hand_over(job, image, content, module);
  char name[16];
  if (level && (!strcmp(level, "info") || !strcmp(level, "debug")))
    fprintf(stderr, "fatbin: %s %s on %s in %.3f s\n",
            status                             ? "failed to load"
            : image->label.kind == FATBIN__PTX ? "JIT-compiled"
                                               : "loaded",
            fatbin__name(&image->label, name), job->device, fatbin__seconds() - start);
  switch (status) {
    case FATBIN__NO_JIT:
    case FATBIN__JIT_DISABLED: /* All other PTX would fare the same. */
      for (size_t i = 0; i < job->count; i++)
        if (job->images[i].label.kind == FATBIN__PTX && !job->images[i].reason)
          fatbin__refuse(&job->images[i], FATBIN__REFUSED, status);
      break;
    case FATBIN__INVALID_IMAGE:
    case FATBIN__NO_BINARY:
    case FATBIN__INVALID_PTX:
    case FATBIN__PTX_TOO_NEW:
    case FATBIN__MISLABELLED: fatbin__refuse(image, FATBIN__REFUSED, status);
  }
  return status;
}

/* Takes images in turn until one serves. It is loaded if there is a `module`, and given if there is a `copy`. */
static int fatbin__choose(fatbin__job *job, void **module, void **copy, size_t *size, fatbin_report *report) {
  /* The driver applies these only to whole containers, and it never gets one from us. */
  int live = *job->device, cubins = !live || !fatbin__is_set("CUDA_FORCE_PTX_JIT"),
      jit = !live || !fatbin__is_set("CUDA_DISABLE_PTX_JIT");
  int error = FATBIN__NO_BINARY;
  fatbin__image *image;
  while ((image = fatbin__next(job, cubins))) {
    fatbin__span content = fatbin__bytes(NULL, 0);
    int status = fatbin__judge(job, image, jit, &content);
    char *text = !status && job->thorough ? (char *)calloc(1, content.size + 1) : NULL;
    if (job->out_of_memory || (!status && job->thorough && !text))
      return fatbin__fail(report, FATBIN__NO_MEMORY, "cannot unpack the bundle", "out of memory");
    if (text) memcpy(text, content.data, content.size);
    if (text && module) status = fatbin__try(job, image, text, module);
    if (text && copy) *copy = text, *size = content.size;
    else free(text);
    if (!status) break;
    if (!image->reason) return fatbin__driver_failed(report, status);
    if (error == FATBIN__NO_BINARY) error = status;
  }
  if (report) {
    fatbin__writer out = fatbin__write_to(report->message, sizeof report->message);
    report->target[0] = 0;
    if (image) fatbin__name(&image->label, report->target);
    else fatbin__explain(out, job);
    for (size_t i = 0; image && i < job->count; i++) {
      if (job->images[i].reason <= FATBIN__ASSEMBLED_BY) continue;
      if (!*out.text) fatbin__say(out, "took %s, because", report->target);
      fatbin__say_reason(out, job, &job->images[i]);
    }
  }
  return image ? 0 : error;
}

static int fatbin__run(fatbin__job *job, fatbin__span bundle, void **module, void **copy, size_t *size,
                       fatbin_report *report) {
  job->thorough = module || copy;
  const char *fault = bundle.data && bundle.size ? fatbin__list(job, bundle) : "it is empty";
  int status = fault ? fatbin__fail(report, job->out_of_memory ? FATBIN__NO_MEMORY : FATBIN__INVALID_IMAGE,
                                    "cannot read the bundle", fault)
                     : fatbin__choose(job, module, copy, size, report);
  free(job->images);
  free(job->buffer);
  return status;
}

static int fatbin__run_for(fatbin__span bundle, int capability, int driver_version, void **copy, size_t *size,
                           fatbin_report *report) {
  fatbin__job job;
  memset(&job, 0, sizeof job);
  if (capability < 10 || capability > 299 || driver_version < 2000 || driver_version > 99990)
    return fatbin__fail(report, FATBIN__INVALID_VALUE, "wrong argument",
                        "give a capability like 86, and a driver version like 12040");
  job.sm = capability;
  job.cuda = driver_version / 1000 * 100 + driver_version % 1000 / 10;
  return fatbin__run(&job, bundle, NULL, copy, size, report);
}

static int fatbin__run_here(fatbin__span bundle, const int *ordinal, void **module, fatbin_report *report) {
  fatbin__job job;
  memset(&job, 0, sizeof job);
  int status = fatbin__ask_driver(&job, ordinal, report);
  return status ? status : fatbin__run(&job, bundle, module, NULL, NULL, report);
}

__attribute__((unused)) FATBIN_API int fatbin_load(const void *bundle, size_t size, void **module,
                                                   fatbin_report *report) {
  if (!module) return fatbin__fail(report, FATBIN__INVALID_VALUE, "wrong argument", "module is NULL");
  *module = NULL;
  return fatbin__run_here(fatbin__bytes(bundle, size), NULL, module, report);
}

__attribute__((unused)) FATBIN_API int fatbin_select(const void *bundle, size_t size, int capability,
                                                     int driver_version, fatbin_report *report) {
  return fatbin__run_for(fatbin__bytes(bundle, size), capability, driver_version, NULL, NULL, report);
}

__attribute__((unused)) FATBIN_API int fatbin_select_device(const void *bundle, size_t size, int ordinal,
                                                            fatbin_report *report) {
  return fatbin__run_here(fatbin__bytes(bundle, size), &ordinal, NULL, report);
}

__attribute__((unused)) FATBIN_API int fatbin_extract(const void *bundle, size_t size, int capability,
                                                      int driver_version, void **image, size_t *image_size,
                                                      fatbin_report *report) {
  if (!image || !image_size)
    return fatbin__fail(report, FATBIN__INVALID_VALUE, "wrong argument", "image or image_size is NULL");
  *image = NULL, *image_size = 0;
  return fatbin__run_for(fatbin__bytes(bundle, size), capability, driver_version, image, image_size, report);
}

#endif
