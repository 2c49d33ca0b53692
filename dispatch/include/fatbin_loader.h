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
   failure, why each image was refused and what would fix it; after a success, any damaged image that was passed over. */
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
/* Each of these gives two arguments, for "%d.%d". */
#define FATBIN__VERSION(number) (number) / 100, (number) % 100
#define FATBIN__CAPABILITY(number) (number) / 10, (number) % 10

/* The values of CUresult, CUdevice_attribute and CUjit_option that the loader uses. */
enum {
  FATBIN__INVALID_VALUE = 1,
  FATBIN__OUT_OF_MEMORY = 2,
  FATBIN__NOT_INITIALIZED = 3,
  FATBIN__STUB_LIBRARY = 34,
  FATBIN__NO_DEVICE = 100,
  FATBIN__INVALID_DEVICE = 101,
  FATBIN__INVALID_IMAGE = 200,
  FATBIN__INVALID_CONTEXT = 201,
  FATBIN__NO_BINARY_FOR_GPU = 209,
  FATBIN__INVALID_PTX = 218,
  FATBIN__JIT_COMPILER_NOT_FOUND = 221,
  FATBIN__UNSUPPORTED_PTX_VERSION = 222,
  FATBIN__JIT_COMPILATION_DISABLED = 223,
  FATBIN__INVALID_SOURCE = 300,
  FATBIN__SYSTEM_DRIVER_MISMATCH = 803,
  FATBIN__COMPAT_NOT_SUPPORTED_ON_DEVICE = 804
};
enum { FATBIN__COMPUTE_CAPABILITY_MAJOR = 75, FATBIN__COMPUTE_CAPABILITY_MINOR = 76 };
enum {
  FATBIN__JIT_MAX_REGISTERS = 0,
  FATBIN__JIT_ERROR_LOG_BUFFER = 5,
  FATBIN__JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6,
  FATBIN__JIT_GENERATE_DEBUG_INFO = 11,
  FATBIN__JIT_GENERATE_LINE_INFO = 13
};

enum { FATBIN__MAX_IMAGES = 4096, FATBIN__MAX_UNPACKED = 1 << 30 };
/* For a release that the table lacks, the PTX ISA is taken to be four major versions behind CUDA. */
enum { FATBIN__ISA_LAG = 400 };

/* ---- File formats. A macro of two numbers is a field's offset and width: the last arguments of fatbin__field. ---- */

#define FATBIN__MAGIC 0, 4

/* A fatbin is a header and a list of entries. Each entry is a header and a payload. */
#define FATBIN__FATBIN_MAGIC 0xba55ed50
#define FATBIN__FATBIN_VERSION 4, 4 /* With the header's size in its upper half. */
#define FATBIN__FATBIN_LENGTH 8, 8
#define FATBIN__ENTRY_KIND 0, 2
#define FATBIN__ENTRY_HEADER_SIZE 4, 4 /* For a group's member, this is its offset in the unpacked stream. */
#define FATBIN__ENTRY_PAYLOAD_SIZE 8, 8
#define FATBIN__ENTRY_COMPRESSED_SIZE 16, 4
#define FATBIN__ENTRY_OPTIONS_OFFSET 20, 4 /* It leads to a pair of 32-bit numbers. */
#define FATBIN__ENTRY_MINOR 24, 2
#define FATBIN__ENTRY_MAJOR 26, 2
#define FATBIN__ENTRY_ARCH 28, 4
#define FATBIN__ENTRY_IDENTIFIER_OFFSET 32, 4
#define FATBIN__ENTRY_IDENTIFIER_SIZE 36, 4
#define FATBIN__ENTRY_FLAGS 40, 8
#define FATBIN__ENTRY_UNPACKED_SIZE 56, 8
enum { FATBIN__FATBIN_HEADER = 16, FATBIN__FATBIN_VERSION_1 = 0x100001, FATBIN__ENTRY = 64, FATBIN__PAIR = 8 };
enum { FATBIN__PTX = 1, FATBIN__CUBIN = 2, FATBIN__GROUP = 0x100 };
enum { FATBIN__ZLIB = 0x1000, FATBIN__LZ4 = 0x2000, FATBIN__ZSTD = 0x8000, FATBIN__OBFUSCATED = 0x10000 };
enum { FATBIN__SUFFIX_A = 0x100000, FATBIN__SUFFIX_F = 0x200000 };

/* The manifest lies in the spare bytes of an entry's header. It has a row for each image, led by its SHA-256. */
#define FATBIN__MANIFEST_VERSION 8, 4
#define FATBIN__MANIFEST_ROWS 12, 4
#define FATBIN__MANIFEST_DETAILS_SIZE 16, 4
#define FATBIN__MANIFEST_CRC 20, 4
#define FATBIN__ROW_KIND 36, 2
#define FATBIN__ROW_ARCH 38, 2
#define FATBIN__ROW_SUFFIX 40, 1
#define FATBIN__ROW_TOOLKIT_MAJOR 41, 1
#define FATBIN__ROW_TOOLKIT_MINOR 42, 1
#define FATBIN__ROW_RELOCATABLE 43, 1
enum { FATBIN__MANIFEST_HEADER = 24, FATBIN__ROW = 48 };

/* An LLVM offload binary is a header and a table of entries. */
#define FATBIN__OFFLOAD_MAGIC 0xad10ff10
#define FATBIN__OFFLOAD_VERSION 4, 4
#define FATBIN__OFFLOAD_SIZE 8, 8
#define FATBIN__OFFLOAD_ENTRIES_OFFSET 16, 8
#define FATBIN__OFFLOAD_ENTRY_COUNT 24, 8
#define FATBIN__OFFLOAD_ENTRY_FLAGS 4, 4
#define FATBIN__OFFLOAD_IMAGE_OFFSET 24, 8
#define FATBIN__OFFLOAD_IMAGE_SIZE 32, 8
enum { FATBIN__OFFLOAD_HEADER = 32, FATBIN__OFFLOAD_ENTRY = 40, FATBIN__OFFLOAD_NO_IMAGE = 1 };

/* A cubin is a 64-bit ELF file, and these follow elf.h. */
#define FATBIN__EI_ABIVERSION 8, 1
#define FATBIN__E_TYPE 16, 2
#define FATBIN__E_MACHINE 18, 2
#define FATBIN__E_VERSION 20, 4
#define FATBIN__E_PHOFF 32, 8
#define FATBIN__E_SHOFF 40, 8
#define FATBIN__E_FLAGS 48, 4
#define FATBIN__E_PHNUM 56, 2
#define FATBIN__E_SHNUM 60, 2
#define FATBIN__SH_TYPE 4, 4
#define FATBIN__SH_OFFSET 24, 8
#define FATBIN__SH_SIZE 32, 8
#define FATBIN__SH_SIZE_LOW 32, 4
#define FATBIN__N_TYPE 8, 4
enum { FATBIN__ELF_HEADER = 64, FATBIN__SECTION_HEADER = 64, FATBIN__PROGRAM_HEADER = 56 };
enum { FATBIN__ET_REL = 1, FATBIN__EM_CUDA = 190, FATBIN__SHT_NULL = 0, FATBIN__SHT_NOTE = 7, FATBIN__SHT_NOBITS = 8 };
enum { FATBIN__SHT_CUDA_COMPAT = 0x70000086, FATBIN__TOOL_NOTE = 2000 };
/* Version 8 of the cubin's ABI lays out e_flags differently, including the flag of an `a` target. */
enum { FATBIN__NEW_ABI = 8, FATBIN__OLD_ABI_SUFFIX_A = 0x800, FATBIN__NEW_ABI_SUFFIX_A = 0x8 };

/* A record of .nv.compat is four bytes. In the sized format, its value is the length of the data that follows. */
#define FATBIN__RECORD_FORMAT 0, 1
#define FATBIN__RECORD_ATTRIBUTE 1, 1
#define FATBIN__RECORD_VALUE 2, 2
enum { FATBIN__RECORD = 4, FATBIN__FORMAT_SIZED = 4, FATBIN__COMPAT_ARCH_SPECIFIC = 9 };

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

/* Reads a little-endian field of `width` bytes. It is 0 if it lies outside. */
static inline uint64_t fatbin__field(fatbin__span span, size_t offset, size_t width) {
  uint64_t value = 0;
  if (offset <= span.size && width <= span.size - offset) memcpy(&value, span.data + offset, width);
  return value;
}

static inline int fatbin__starts(fatbin__span span, const char *text, size_t size) {
  return span.size >= size && !memcmp(span.data, text, size);
}

/* Returns what follows the first `text`. */
static fatbin__span fatbin__after(fatbin__span span, const char *text) {
  size_t size = strlen(text);
  while (span.size && !fatbin__starts(span, text, size)) span = fatbin__from(span, 1);
  return fatbin__from(span, size);
}

static int fatbin__contains(fatbin__span span, const char *text) { return fatbin__after(span, text).data != NULL; }

/* Steps over `text` if `rest` starts with it, and returns whether it did. */
static int fatbin__take(fatbin__span *rest, const char *text) {
  int found = fatbin__starts(*rest, text, strlen(text));
  if (found) *rest = fatbin__from(*rest, strlen(text));
  return found;
}

static int fatbin__starts_with_digit(fatbin__span span) {
  return span.size && span.data[0] >= '0' && span.data[0] <= '9';
}

/* Takes up to three digits. Returns -1 if there are none. */
static int fatbin__take_number(fatbin__span *rest) {
  int number = 0;
  if (!fatbin__starts_with_digit(*rest)) return -1;
  for (int digits = 0; digits < 3 && fatbin__starts_with_digit(*rest); digits++) {
    number = number * 10 + (rest->data[0] - '0');
    *rest = fatbin__from(*rest, 1);
  }
  return number;
}

/* Takes "12.4" and returns 1204. Returns 0 if no version is there. */
static int fatbin__take_version(fatbin__span *rest) {
  int major = fatbin__take_number(rest);
  int minor = fatbin__take(rest, ".") ? fatbin__take_number(rest) : -1;
  if (major < 0 || minor < 0) return 0;
  return major * 100 + minor;
}

static uint64_t fatbin__max(uint64_t a, uint64_t b) { return a > b ? a : b; }
static uint64_t fatbin__align(uint64_t size) { return (size + 7) / 8 * 8; }

/* ---- Checksums. ---- */

static uint32_t fatbin__crc32(fatbin__span span) {
  uint32_t crc = 0xffffffff;
  for (size_t i = 0; i < span.size; i++) {
    crc ^= span.data[i];
    for (int bit = 0; bit < 8; bit++) crc = (crc >> 1) ^ ((crc & 1) ? 0xedb88320 : 0);
  }
  return ~crc;
}

static uint32_t fatbin__rotate(uint32_t word, int by) { return (word >> by) | (word << (32 - by)); }

/* The names are those of FIPS 180-4. */
static void fatbin__sha256_block(uint32_t state[8], const unsigned char *block) {
  uint32_t w[64];
  uint32_t a = state[0], b = state[1], c = state[2], d = state[3];
  uint32_t e = state[4], f = state[5], g = state[6], h = state[7];
  for (int i = 0; i < 16; i++) {
    memcpy(&w[i], block + 4 * i, 4);
    w[i] = __builtin_bswap32(w[i]);
  }
  for (int i = 16; i < 64; i++) {
    uint32_t sigma0 = fatbin__rotate(w[i - 15], 7) ^ fatbin__rotate(w[i - 15], 18) ^ (w[i - 15] >> 3);
    uint32_t sigma1 = fatbin__rotate(w[i - 2], 17) ^ fatbin__rotate(w[i - 2], 19) ^ (w[i - 2] >> 10);
    w[i] = w[i - 16] + sigma0 + w[i - 7] + sigma1;
  }
  for (int i = 0; i < 64; i++) {
    uint32_t sum0 = fatbin__rotate(a, 2) ^ fatbin__rotate(a, 13) ^ fatbin__rotate(a, 22);
    uint32_t sum1 = fatbin__rotate(e, 6) ^ fatbin__rotate(e, 11) ^ fatbin__rotate(e, 25);
    uint32_t choice = (e & f) | (~e & g);
    uint32_t majority = (a & b) | (c & (a | b));
    uint32_t t1 = h + sum1 + choice + fatbin__sha256_rounds[i] + w[i];
    uint32_t t2 = sum0 + majority;
    h = g;
    g = f;
    f = e;
    e = d + t1;
    d = c;
    c = b;
    b = a;
    a = t1 + t2;
  }
  uint32_t result[8] = {a, b, c, d, e, f, g, h};
  for (int i = 0; i < 8; i++) state[i] += result[i];
}

static int fatbin__has_sha256(fatbin__span span, const unsigned char *digest) {
  uint32_t state[8];
  size_t left = span.size % 64;
  size_t whole = span.size - left;
  memcpy(state, fatbin__sha256_start, sizeof state);
  for (size_t i = 0; i < whole; i += 64) fatbin__sha256_block(state, span.data + i);

  /* The last one or two blocks hold what is left, a set bit, zeros, and the length in bits, big-endian. */
  unsigned char tail[128] = {0};
  uint64_t length = __builtin_bswap64((uint64_t)span.size * 8);
  size_t end = left + 1 + sizeof length <= 64 ? 64 : 128;
  memcpy(tail, span.data + whole, left);
  tail[left] = 0x80;
  memcpy(tail + end - sizeof length, &length, sizeof length);
  for (size_t i = 0; i < end; i += 64) fatbin__sha256_block(state, tail + i);

  for (int i = 0; i < 8; i++) state[i] = __builtin_bswap32(state[i]);
  return !memcmp(digest, state, sizeof state);
}

/* ---- Codecs. Each fills all `size` bytes of `out`, or returns 0. ---- */

/* A length that does not fit its four bits goes on in bytes, up to the first that is not 255. */
static size_t fatbin__lz4_length(fatbin__span *in, size_t length) {
  uint64_t more;
  if (length != 15) return length;
  do {
    more = fatbin__field(*in, 0, 1);
    length += more;
    *in = fatbin__from(*in, 1);
  } while (more == 255);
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
    if (back >= length) {
      memcpy(out + done, out + done - back, length);
    } else { /* The match overlaps what it produces. */
      for (size_t i = done; i < done + length; i++) out[i] = out[i - back];
    }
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

typedef struct {
  int kind;    /* FATBIN__PTX, FATBIN__CUBIN, or 0 for code that the loader cannot judge. */
  int sm;
  int suffix;  /* 'a', 'f' or 0. */
  int version; /* The ISA of PTX, or the toolkit of a cubin if that is known. */
  int relocatable;
} fatbin__label;

static int fatbin__is_cubin(fatbin__span data) {
  return fatbin__starts(data, "\177ELF\2\1", 6) && fatbin__field(data, FATBIN__E_MACHINE) == FATBIN__EM_CUDA;
}

/* Whether the records of .nv.compat mark an `a` target. */
static int fatbin__is_arch_specific(fatbin__span compat) {
  while (compat.size >= FATBIN__RECORD) {
    uint64_t value = fatbin__field(compat, FATBIN__RECORD_VALUE);
    uint64_t data_size = 0;
    if (fatbin__field(compat, FATBIN__RECORD_FORMAT) == FATBIN__FORMAT_SIZED) data_size = (value + 3) / 4 * 4;
    else if (fatbin__field(compat, FATBIN__RECORD_ATTRIBUTE) == FATBIN__COMPAT_ARCH_SPECIFIC && value == 1) return 1;
    compat = fatbin__from(compat, FATBIN__RECORD + data_size);
  }
  return 0;
}

static int fatbin__has_file_content(uint64_t section_type) {
  switch (section_type) {
    case FATBIN__SHT_NULL:
    case FATBIN__SHT_NOBITS:
    case 0x70000007: /* These four are NVIDIA's own types, for global, local and shared memory. */
    case 0x70000009:
    case 0x7000000a:
    case 0x70000015: return 0;
    default: return 1;
  }
}

static fatbin__span fatbin__section_table(fatbin__span cubin) {
  uint64_t start = fatbin__field(cubin, FATBIN__E_SHOFF);
  uint64_t count = start ? fatbin__field(cubin, FATBIN__E_SHNUM) : 0;
  /* A count that is too large for e_shnum is in the first section's sh_size. */
  if (start && !count) count = fatbin__field(fatbin__from(cubin, start), FATBIN__SH_SIZE_LOW);
  return fatbin__cut(cubin, start, count * FATBIN__SECTION_HEADER);
}

/* Under the old ABI, e_version gives the toolkit: 114 for 11.4. */
static int fatbin__old_abi_toolkit(fatbin__span cubin) {
  uint64_t toolkit = fatbin__field(cubin, FATBIN__E_VERSION);
  if (toolkit <= 10 || toolkit >= 1000) return 0;
  return (int)(toolkit / 10 * 100 + toolkit % 10);
}

/* The driver is given no length, so each table and section has to lie inside. Cuts `data` to the cubin's end. */
static int fatbin__read_cubin(fatbin__span *data, fatbin__label *label) {
  fatbin__span cubin = *data;
  fatbin__span table = fatbin__section_table(cubin);
  uint64_t segments = fatbin__field(cubin, FATBIN__E_PHOFF);
  if (!fatbin__is_cubin(cubin) || cubin.size < FATBIN__ELF_HEADER || !table.data || segments > cubin.size) return 0;

  uint64_t flags = fatbin__field(cubin, FATBIN__E_FLAGS);
  int new_abi = fatbin__field(cubin, FATBIN__EI_ABIVERSION) >= FATBIN__NEW_ABI;
  int arch_specific = (flags & (new_abi ? FATBIN__NEW_ABI_SUFFIX_A : FATBIN__OLD_ABI_SUFFIX_A)) != 0;
  fatbin__span note = fatbin__bytes(NULL, 0);
  uint64_t end = fatbin__max(FATBIN__ELF_HEADER, fatbin__field(cubin, FATBIN__E_SHOFF) + table.size);
  end = fatbin__max(end, segments + fatbin__field(cubin, FATBIN__E_PHNUM) * FATBIN__PROGRAM_HEADER);
  for (; table.size; table = fatbin__from(table, FATBIN__SECTION_HEADER)) {
    uint64_t type = fatbin__field(table, FATBIN__SH_TYPE);
    uint64_t offset = fatbin__field(table, FATBIN__SH_OFFSET);
    uint64_t size = fatbin__field(table, FATBIN__SH_SIZE);
    if (!fatbin__has_file_content(type) || !size) continue;
    fatbin__span section = fatbin__cut(cubin, offset, size);
    if (!section.data) return 0;
    end = fatbin__max(end, offset + size);
    if (type == FATBIN__SHT_NOTE && !note.data && fatbin__field(section, FATBIN__N_TYPE) == FATBIN__TOOL_NOTE)
      note = section;
    if (type == FATBIN__SHT_CUDA_COMPAT && new_abi && fatbin__is_arch_specific(section)) arch_specific = 1;
  }

  label->kind = FATBIN__CUBIN;
  label->sm = (int)((new_abi ? flags >> 8 : flags) & 0xff);
  label->relocatable = fatbin__field(cubin, FATBIN__E_TYPE) == FATBIN__ET_REL;
  char family[16]; /* Only ptxas's own options, which the note quotes, tell of `f`. */
  snprintf(family, sizeof family, "sm_%df", label->sm);
  if (arch_specific) label->suffix = 'a';
  else if (new_abi && fatbin__contains(note, family)) label->suffix = 'f';
  else label->suffix = 0;
  fatbin__span release = fatbin__after(note, "release ");
  label->version = new_abi ? fatbin__take_version(&release) : fatbin__old_abi_toolkit(cubin);
  *data = fatbin__cut(cubin, 0, end);
  return data->data != NULL;
}

/* Steps over white space and comments, and returns `rest`. */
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
  fatbin__take(data, "\xef\xbb\xbf"); /* UTF-8's byte order mark. */
  fatbin__span rest = *data;
  if (!fatbin__take(fatbin__skip_gaps(&rest), ".version")) return 0;
  label->version = fatbin__take_version(fatbin__skip_gaps(&rest));
  if (!label->version || !fatbin__take(fatbin__skip_gaps(&rest), ".target")) return 0;
  while (rest.size && !fatbin__take(fatbin__skip_gaps(&rest), "sm_") && !fatbin__take(&rest, "compute_"))
    rest = fatbin__after(rest, ",");
  label->kind = FATBIN__PTX;
  label->sm = fatbin__take_number(&rest);
  if (fatbin__take(&rest, "a")) label->suffix = 'a';
  else if (fatbin__take(&rest, "f")) label->suffix = 'f';
  else label->suffix = 0;
  label->relocatable = 0;
  return label->sm >= 10;
}

static int fatbin__read_image(fatbin__span *data, fatbin__label *label) {
  return fatbin__is_cubin(*data) ? fatbin__read_cubin(data, label) : fatbin__read_ptx(data, label);
}

/* ---- Listing a bundle's images. Only headers are read. Each reader returns NULL, or what is wrong. ---- */

/* Why an image was refused. Those up to FATBIN__ASSEMBLED_BY are normal in a bundle, so a success omits them. */
typedef enum {
  FATBIN__UNTRIED,      /* It has not been refused. */
  FATBIN__FOREIGN,      /* It is neither a cubin nor PTX. */
  FATBIN__UNFIT,        /* It is for another GPU. */
  FATBIN__FORCED,       /* It is a cubin, and CUDA_FORCE_PTX_JIT is set. */
  FATBIN__DISABLED,     /* It is PTX, and CUDA_DISABLE_PTX_JIT is set. */
  FATBIN__RELOCATABLE,  /* It has to be linked first. */
  FATBIN__ISA,          /* Its PTX ISA is too new for the driver. */
  FATBIN__ASSEMBLED_BY, /* Its toolkit is too new for the driver. */
  FATBIN__NO_CODEC,     /* The library that unpacks it is not installed. */
  FATBIN__DAMAGED,      /* It cannot be unpacked or read. */
  FATBIN__WRONG_LABEL,  /* It is not what its entry's header says. */
  FATBIN__CHANGED,      /* Its SHA-256 is not the one in the manifest. */
  FATBIN__REFUSED       /* The driver would not load it. */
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
  int sm, cuda;
  int needs_content; /* The image is to be loaded or extracted, so it is unpacked and its checksums are checked. */
  int out_of_memory;
  char device[160]; /* Empty unless the GPU is one of this machine's. */
  char jit_log[400];
  const fatbin__image *logged;      /* The image that `jit_log` is about. */
  unsigned char *buffer;            /* The stream that was unpacked last, which a group's members share. */
  const unsigned char *buffer_from; /* Where that stream is stored in the bundle. */
} fatbin__job;

static const char *fatbin__add(fatbin__job *job, const fatbin__image *image) {
  if (job->count == FATBIN__MAX_IMAGES) return "it has more than 4,096 images, which is the limit";
  if (job->count == job->capacity) {
    job->capacity = job->count ? job->count * 2 : 32;
    void *grown = realloc(job->images, job->capacity * sizeof *image);
    job->out_of_memory = !grown;
    if (!grown) return "there is no memory to list it";
    job->images = (fatbin__image *)grown;
  }
  job->images[job->count++] = *image;
  return NULL;
}

static void fatbin__read_label(fatbin__span header, fatbin__label *label) {
  uint64_t kind = fatbin__field(header, FATBIN__ENTRY_KIND);
  uint64_t flags = fatbin__field(header, FATBIN__ENTRY_FLAGS);
  uint64_t sm = fatbin__field(header, FATBIN__ENTRY_ARCH);
  uint64_t version = fatbin__field(header, FATBIN__ENTRY_MAJOR) * 100 + fatbin__field(header, FATBIN__ENTRY_MINOR);
  label->sm = sm < 1000 ? (int)sm : 0;
  int readable = kind <= FATBIN__CUBIN && label->sm && !(flags & FATBIN__OBFUSCATED);
  label->kind = readable ? (int)kind : 0;
  if (flags & FATBIN__SUFFIX_A) label->suffix = 'a';
  else if (flags & FATBIN__SUFFIX_F) label->suffix = 'f';
  else label->suffix = 0;
  label->version = kind == FATBIN__PTX ? (int)version : 0;
}

/* Fills in what an entry's header says. Returns where its identifier and options end, or 0 if they are damaged. */
static uint64_t fatbin__read_header(fatbin__span header, fatbin__image *image) {
  uint64_t identifier = fatbin__field(header, FATBIN__ENTRY_IDENTIFIER_OFFSET);
  uint64_t pair = fatbin__field(header, FATBIN__ENTRY_OPTIONS_OFFSET);
  uint64_t options = pair ? fatbin__field(header, pair, 4) : 0;
  uint64_t options_size = options ? fatbin__field(header, pair + 4, 4) : 0;
  fatbin__read_label(header, &image->label);
  image->options = fatbin__cut(header, options, options_size);
  if (header.size < FATBIN__ENTRY || !image->options.data || pair + FATBIN__PAIR > header.size) return 0;

  /* Each string has a NUL after it, and is padded. */
  uint64_t end = FATBIN__ENTRY;
  if (identifier) end = identifier + fatbin__align(fatbin__field(header, FATBIN__ENTRY_IDENTIFIER_SIZE) + 1);
  if (pair) end = fatbin__max(end, pair + FATBIN__PAIR);
  if (options) end = fatbin__max(end, options + fatbin__align(options_size + 1));
  return end;
}

/* In place of options, a group has the count of its members, the size of this table, and a header for each member. */
static const char *fatbin__list_group(fatbin__job *job, fatbin__span header, fatbin__image *image) {
  uint64_t start = fatbin__field(header, FATBIN__ENTRY_OPTIONS_OFFSET);
  uint64_t count = fatbin__field(header, start, 4);
  uint64_t size = fatbin__field(header, start + 4, 4);
  fatbin__span table = fatbin__from(fatbin__cut(header, start, size), FATBIN__PAIR);
  const char *fault = table.data ? NULL : "a group's table is damaged";
  for (; count && !fault; count--) {
    uint64_t end = fatbin__read_header(table, image);
    image->member_offset = fatbin__field(table, FATBIN__ENTRY_HEADER_SIZE);
    image->member_size = fatbin__field(table, FATBIN__ENTRY_PAYLOAD_SIZE);
    if (!end || !image->member_size) return "a group's table is damaged";
    fault = fatbin__add(job, image);
    table = fatbin__from(table, end);
  }
  return fault;
}

static const char *fatbin__read_manifest(const fatbin__job *job, fatbin__span spare, fatbin__span *rows) {
  uint64_t count = fatbin__field(spare, FATBIN__MANIFEST_ROWS);
  uint64_t size = count * FATBIN__ROW + fatbin__field(spare, FATBIN__MANIFEST_DETAILS_SIZE);
  fatbin__span body = fatbin__cut(spare, FATBIN__MANIFEST_HEADER, size);
  if (fatbin__field(spare, FATBIN__MANIFEST_VERSION) != 1)
    return "its manifest is of a later version; update fatbin_loader.h";
  int intact = body.data && count <= FATBIN__MAX_IMAGES;
  if (intact && job->needs_content) intact = fatbin__crc32(body) == fatbin__field(spare, FATBIN__MANIFEST_CRC);
  if (!intact) return "its manifest is damaged";
  *rows = fatbin__cut(body, 0, count * FATBIN__ROW);
  return NULL;
}

/* Returns the flag of the entry's codec, or 0 if there is nothing to unpack. */
static int fatbin__codec_of(uint64_t flags) {
  if (flags & FATBIN__OBFUSCATED) return 0;
  if (flags & FATBIN__ZLIB) return FATBIN__ZLIB;
  if (flags & FATBIN__LZ4) return FATBIN__LZ4;
  if (flags & FATBIN__ZSTD) return FATBIN__ZSTD;
  return 0;
}

static const char *fatbin__list_fatbin(fatbin__job *job, fatbin__span data) {
  fatbin__span rest = fatbin__cut(data, FATBIN__FATBIN_HEADER, fatbin__field(data, FATBIN__FATBIN_LENGTH));
  fatbin__span rows = fatbin__bytes(NULL, 0);
  const char *fault = NULL;
  fatbin__image image;
  memset(&image, 0, sizeof image);
  image.first = job->count;
  if (!rest.data) return "it is cut short";
  if (fatbin__field(data, FATBIN__FATBIN_VERSION) != FATBIN__FATBIN_VERSION_1) return "its header is damaged";
  while (rest.size && !fault) {
    fatbin__span header = fatbin__cut(rest, 0, fatbin__field(rest, FATBIN__ENTRY_HEADER_SIZE));
    fatbin__span payload = fatbin__cut(rest, header.size, fatbin__field(rest, FATBIN__ENTRY_PAYLOAD_SIZE));
    image.codec = fatbin__codec_of(fatbin__field(header, FATBIN__ENTRY_FLAGS));
    image.stored = payload;
    if (image.codec) image.stored = fatbin__cut(payload, 0, fatbin__field(header, FATBIN__ENTRY_COMPRESSED_SIZE));
    image.unpacked = fatbin__field(header, FATBIN__ENTRY_UNPACKED_SIZE);
    image.member_size = 0;
    if (header.size < FATBIN__ENTRY || !image.stored.data) return "an entry is damaged or cut short";
    if (fatbin__field(header, FATBIN__ENTRY_KIND) == FATBIN__GROUP) {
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

static int fatbin__is_fatbin(fatbin__span data) { return fatbin__field(data, FATBIN__MAGIC) == FATBIN__FATBIN_MAGIC; }
static int fatbin__is_offload(fatbin__span data) { return fatbin__field(data, FATBIN__MAGIC) == FATBIN__OFFLOAD_MAGIC; }

/* Lists a cubin or PTX that is in no fatbin. */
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
    fatbin__span binary = fatbin__cut(rest, 0, fatbin__field(rest, FATBIN__OFFLOAD_SIZE));
    fatbin__span entries = fatbin__from(binary, fatbin__field(binary, FATBIN__OFFLOAD_ENTRIES_OFFSET));
    uint64_t version = fatbin__field(rest, FATBIN__OFFLOAD_VERSION);
    uint64_t count = version == 1 ? 1 : fatbin__field(binary, FATBIN__OFFLOAD_ENTRY_COUNT);
    if (version != 1 && version != 2) return "it is an LLVM offload binary of a version other than 1 and 2";
    if (binary.size < FATBIN__OFFLOAD_HEADER || count > entries.size / FATBIN__OFFLOAD_ENTRY)
      return "an LLVM offload binary is damaged or cut short";
    for (uint64_t i = 0; i < count && !fault; i++) {
      fatbin__span entry = fatbin__from(entries, i * FATBIN__OFFLOAD_ENTRY);
      uint64_t offset = fatbin__field(entry, FATBIN__OFFLOAD_IMAGE_OFFSET);
      fatbin__span image = fatbin__cut(binary, offset, fatbin__field(entry, FATBIN__OFFLOAD_IMAGE_SIZE));
      if (version == 2 && (fatbin__field(entry, FATBIN__OFFLOAD_ENTRY_FLAGS) & FATBIN__OFFLOAD_NO_IMAGE)) continue;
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

/* Whether an image's target suits a GPU, best first. */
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

static int fatbin__suffix_rank(int suffix) {
  if (suffix == 'a') return 0;
  return suffix == 'f' ? 1 : 2;
}

/* Lower is better. The order is by fit, then a cubin before PTX, then the nearest target, then `a`, `f`, plain. */
static int fatbin__preference(const fatbin__label *label, int fit) {
  int rank = fit;
  rank = rank * 2 + (label->kind == FATBIN__PTX ? 1 : 0);
  rank = rank * 1000 + (999 - label->sm);
  return rank * 3 + fatbin__suffix_rank(label->suffix);
}

static int fatbin__newest_isa(int cuda) {
  for (size_t i = 0; i < FATBIN__COUNT(fatbin__releases); i++)
    if (fatbin__releases[i].cuda == cuda) return fatbin__releases[i].isa;
  return cuda - FATBIN__ISA_LAG;
}

static int fatbin__same_target(const fatbin__label *one, const fatbin__label *other) {
  return one->kind == other->kind && one->sm == other->sm && one->suffix == other->suffix;
}

static int fatbin__row_has_target(fatbin__span row, const fatbin__label *label) {
  return (int)fatbin__field(row, FATBIN__ROW_KIND) == label->kind &&
         (int)fatbin__field(row, FATBIN__ROW_ARCH) == label->sm &&
         (int)fatbin__field(row, FATBIN__ROW_SUFFIX) == label->suffix;
}

/* Returns the manifest's row for an image, or an empty span. The nth image of a target has that target's nth row. */
static fatbin__span fatbin__find_row(const fatbin__job *job, const fatbin__image *image) {
  size_t earlier = 0;
  fatbin__span row = image->manifest;
  if (!row.size) return row;
  for (const fatbin__image *other = job->images + image->first; other < image; other++)
    if (fatbin__same_target(&other->label, &image->label)) earlier++;
  for (; row.size; row = fatbin__from(row, FATBIN__ROW)) {
    if (!fatbin__row_has_target(row, &image->label)) continue;
    if (!earlier) break;
    earlier--;
  }
  return row;
}

static int fatbin__refuse(fatbin__image *image, fatbin__reason reason, int error) {
  image->reason = reason;
  image->error = error;
  return error;
}

/* Unpacks the image's stream into the job's buffer, and returns whether it could. */
static int fatbin__fill_buffer(fatbin__job *job, const fatbin__image *image, void *library) {
  int is_lz4 = image->codec == FATBIN__LZ4;
  int plausible = image->unpacked > 0 && image->unpacked <= FATBIN__MAX_UNPACKED;
  if (is_lz4 && image->unpacked / 255 > image->stored.size) plausible = 0; /* LZ4 cannot pack tighter than that. */
  free(job->buffer);
  job->buffer = plausible ? (unsigned char *)malloc(image->unpacked) : NULL;
  job->buffer_from = NULL;
  job->out_of_memory = plausible && !job->buffer;
  if (!job->buffer) return 0;
  int intact = is_lz4 ? fatbin__lz4(image->stored, job->buffer, image->unpacked)
                      : fatbin__system_codec(library, image->codec, image->stored, job->buffer, image->unpacked);
  if (intact) job->buffer_from = image->stored.data;
  return intact;
}

/* Gives the payload with its padding. With no `content`, only finds out whether the codec is there. */
static int fatbin__unpack(fatbin__job *job, fatbin__image *image, fatbin__span *content) {
  int needs_library = image->codec && image->codec != FATBIN__LZ4;
  void *library = needs_library ? dlopen(fatbin__codec_library(image->codec), RTLD_NOW) : NULL;
  if (needs_library && !library) return fatbin__refuse(image, FATBIN__NO_CODEC, FATBIN__INVALID_IMAGE);
  int intact = 1;
  if (content && image->codec && job->buffer_from != image->stored.data)
    intact = fatbin__fill_buffer(job, image, library);
  if (library) dlclose(library);
  if (!intact) return fatbin__refuse(image, FATBIN__DAMAGED, FATBIN__INVALID_IMAGE);
  if (content) {
    *content = image->codec ? fatbin__bytes(job->buffer, image->unpacked) : image->stored;
    if (image->member_size) *content = fatbin__cut(*content, image->member_offset, image->member_size);
  }
  return 0;
}

/* Gives the image, if it is what its label and its row say. */
static int fatbin__read_checked(fatbin__job *job, fatbin__image *image, fatbin__span row, fatbin__span *content) {
  fatbin__label *label = &image->label;
  fatbin__label actual;
  if (fatbin__unpack(job, image, content)) return image->error;
  if (!fatbin__read_image(content, &actual)) return fatbin__refuse(image, FATBIN__DAMAGED, FATBIN__INVALID_IMAGE);
  if (label->kind == FATBIN__CUBIN) {
    label->version = actual.version;
    label->relocatable = actual.relocatable;
    if (label->suffix == 'f' && !actual.suffix) actual.suffix = 'f'; /* A linker's cubin does not record its `f`. */
  }
  if (!fatbin__same_target(label, &actual) || label->version != actual.version)
    return fatbin__refuse(image, FATBIN__WRONG_LABEL, FATBIN__INVALID_SOURCE);
  if (row.size && !fatbin__has_sha256(*content, row.data))
    return fatbin__refuse(image, FATBIN__CHANGED, FATBIN__INVALID_IMAGE);
  return 0;
}

/* Returns 0 if the driver should take an image that suits the GPU. `content` is then set, if the job needs it. */
static int fatbin__judge(fatbin__job *job, fatbin__image *image, int jit_allowed, fatbin__span *content) {
  fatbin__label *label = &image->label;
  fatbin__span row = fatbin__find_row(job, image);
  /* With no row in the manifest, only the cubin itself gives its toolkit and whether it is relocatable. */
  int read_first = label->kind == FATBIN__CUBIN && !row.size;
  if (read_first && fatbin__read_checked(job, image, row, content)) return image->error;
  if (label->kind == FATBIN__PTX) {
    if (!jit_allowed) return fatbin__refuse(image, FATBIN__DISABLED, FATBIN__JIT_COMPILATION_DISABLED);
    if (label->version > fatbin__newest_isa(job->cuda))
      return fatbin__refuse(image, FATBIN__ISA, FATBIN__UNSUPPORTED_PTX_VERSION);
  } else {
    if (row.size) {
      int major = (int)fatbin__field(row, FATBIN__ROW_TOOLKIT_MAJOR);
      label->version = major * 100 + (int)fatbin__field(row, FATBIN__ROW_TOOLKIT_MINOR);
      label->relocatable = (int)fatbin__field(row, FATBIN__ROW_RELOCATABLE);
    }
    if (label->relocatable) return fatbin__refuse(image, FATBIN__RELOCATABLE, FATBIN__NO_BINARY_FOR_GPU);
    if (label->version / 100 > job->cuda / 100)
      return fatbin__refuse(image, FATBIN__ASSEMBLED_BY, FATBIN__INVALID_IMAGE);
  }
  if (read_first) return 0;
  return job->needs_content ? fatbin__read_checked(job, image, row, content) : fatbin__unpack(job, image, NULL);
}

/* Returns the best image that has not been refused yet. */
static fatbin__image *fatbin__next(fatbin__job *job, int cubins_allowed) {
  fatbin__image *best = NULL;
  int lowest = 0;
  for (size_t i = 0; i < job->count; i++) {
    fatbin__image *image = &job->images[i];
    if (image->reason) continue;
    int fit = fatbin__fit(&image->label, job->sm);
    int preference = fatbin__preference(&image->label, fit);
    if (!image->label.kind) {
      fatbin__refuse(image, FATBIN__FOREIGN, FATBIN__NO_BINARY_FOR_GPU);
    } else if (fit == FATBIN__NEVER) {
      fatbin__refuse(image, FATBIN__UNFIT, FATBIN__NO_BINARY_FOR_GPU);
    } else if (image->label.kind == FATBIN__CUBIN && !cubins_allowed) {
      fatbin__refuse(image, FATBIN__FORCED, FATBIN__NO_BINARY_FOR_GPU);
    } else if (!best || preference < lowest) {
      best = image;
      lowest = preference;
    }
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

/* This avoids libcuda.so, which is often the toolkit's stub, and cuCtxGetDevice_v2, which has another prototype. */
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
  if (fatbin__cuda.error_name(status, &name) || !name) return "error";
  return name;
}

typedef struct {
  unsigned count;
  int keys[5];
  void *values[5];
} fatbin__jit_options;

static void fatbin__add_option(fatbin__jit_options *options, int key, void *value) {
  options->keys[options->count] = key;
  options->values[options->count] = value;
  options->count++;
}

/* Passes on those of an entry's ptxas options that have a CUjit_option. */
static void fatbin__add_ptxas_options(fatbin__jit_options *options, fatbin__span ptxas) {
  fatbin__span rest = fatbin__after(ptxas, "-maxrregcount");
  while (fatbin__take(&rest, "=") || fatbin__take(&rest, " ")) continue;
  int registers = fatbin__take_number(&rest);
  if (registers > 0) fatbin__add_option(options, FATBIN__JIT_MAX_REGISTERS, (void *)(size_t)registers);
  int ends_with_g = fatbin__starts(fatbin__from(ptxas, ptxas.size - 2), "-g", 2);
  if (fatbin__contains(ptxas, "-device-debug") || fatbin__contains(ptxas, "-g ") || ends_with_g)
    fatbin__add_option(options, FATBIN__JIT_GENERATE_DEBUG_INFO, (void *)1);
  if (fatbin__contains(ptxas, "-lineinfo") || fatbin__contains(ptxas, "-generate-line-info"))
    fatbin__add_option(options, FATBIN__JIT_GENERATE_LINE_INFO, (void *)1);
}

/* Calls cuModuleLoadDataEx. The job keeps the first error log. */
static int fatbin__load_module(fatbin__job *job, const fatbin__image *image, const void *content, void **module) {
  char log[sizeof job->jit_log] = "";
  fatbin__jit_options options;
  memset(&options, 0, sizeof options);
  fatbin__add_option(&options, FATBIN__JIT_ERROR_LOG_BUFFER, log);
  fatbin__add_option(&options, FATBIN__JIT_ERROR_LOG_BUFFER_SIZE_BYTES, (void *)(sizeof log - 1));
  if (image->label.kind == FATBIN__PTX) fatbin__add_ptxas_options(&options, image->options);
  int status = fatbin__cuda.load(module, content, options.count, options.keys, options.values);
  if (status && *log && !job->logged) {
    memcpy(job->jit_log, log, sizeof log);
    job->logged = image;
  }
  return status;
}

/* ---- Messages, as fatbin/targets/advice.py has them. ---- */

typedef struct { char *text; size_t room; } fatbin__writer;

static fatbin__writer fatbin__write_to(char *text, size_t room) {
  fatbin__writer writer;
  text[0] = 0;
  writer.text = text;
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

/* Writes a name such as "sm_90a". It avoids printf, which would take longer than the choice itself. */
static const char *fatbin__name(const fatbin__label *label, char text[16]) {
  if (!label->kind) return strcpy(text, "an image");
  strcpy(text, label->kind == FATBIN__PTX ? "compute_" : "sm_");
  char *end = text + strlen(text);
  if (label->sm >= 100) *end++ = (char)('0' + label->sm / 100 % 10);
  if (label->sm >= 10) *end++ = (char)('0' + label->sm / 10 % 10);
  *end++ = (char)('0' + label->sm % 10);
  *end++ = (char)label->suffix;
  *end = 0;
  return text;
}

/* Names the driver branch, such as 470, that goes with a CUDA version. */
static void fatbin__say_branch(fatbin__writer out, int cuda) {
  size_t known = FATBIN__COUNT(fatbin__releases);
  const char *later = cuda > fatbin__releases[known - 1].cuda ? "+" : "";
  while (known && fatbin__releases[known - 1].cuda > cuda) known--;
  if (known) fatbin__say(out, "%d%s", fatbin__releases[known - 1].branch, later);
  else fatbin__say(out, "before %d", fatbin__releases[0].branch);
}

static void fatbin__say_gpu(fatbin__writer out, const fatbin__job *job) {
  if (*job->device) fatbin__say(out, "%s (%d.%d), on driver ", job->device, FATBIN__CAPABILITY(job->sm));
  else fatbin__say(out, "%d.%d, on driver ", FATBIN__CAPABILITY(job->sm));
  fatbin__say_branch(out, job->cuda);
  fatbin__say(out, " (CUDA %d.%d)", FATBIN__VERSION(job->cuda));
}

/* Says which capabilities an image runs on. */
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

/* Returns the CUDA version of the oldest driver that takes an image which was too new. */
static int fatbin__cuda_needed(const fatbin__image *image) {
  int version = image->label.version;
  int first = fatbin__find_architecture(image->label.sm)->first_cuda;
  int cuda = version / 100 * 100; /* A cubin needs only its toolkit's major version. */
  if (image->reason == FATBIN__ISA) {
    cuda = version + FATBIN__ISA_LAG;
    for (size_t i = FATBIN__COUNT(fatbin__releases); i > 0 && fatbin__releases[i - 1].isa >= version; i--)
      cuda = fatbin__releases[i - 1].cuda;
  }
  return cuda > first ? cuda : first;
}

/* Returns the CUDA version of the oldest newer driver that takes one of the images and still has the GPU, or 0. */
static int fatbin__driver_update(const fatbin__job *job) {
  int update = 0;
  int last = fatbin__find_architecture(job->sm)->last_cuda;
  if (!last) last = fatbin__releases[FATBIN__COUNT(fatbin__releases) - 1].cuda;
  for (size_t i = 0; i < job->count; i++) {
    const fatbin__image *image = &job->images[i];
    if (image->reason != FATBIN__ISA && image->reason != FATBIN__ASSEMBLED_BY) continue;
    int needed = fatbin__cuda_needed(image);
    if (needed <= job->cuda || needed > last) continue;
    if (!update || needed < update) update = needed;
  }
  return update;
}

static int fatbin__any_refused(const fatbin__job *job, fatbin__reason reason) {
  for (size_t i = 0; i < job->count; i++)
    if (job->images[i].reason == reason) return 1;
  return 0;
}

static int fatbin__by_target(const void *one, const void *other) {
  const fatbin__image *a = *(const fatbin__image *const *)one;
  const fatbin__image *b = *(const fatbin__image *const *)other;
  if (a->label.kind != b->label.kind) return b->label.kind - a->label.kind;
  if (a->label.sm != b->label.sm) return a->label.sm - b->label.sm;
  if (a->label.suffix != b->label.suffix) return a->label.suffix - b->label.suffix;
  if (a == b) return 0;
  return a < b ? -1 : 1;
}

/* Says which targets to rebuild with. `sorted` holds the job's images and one more, for the GPU's own target. */
static void fatbin__say_targets(fatbin__writer out, const fatbin__job *job, const fatbin__image **sorted) {
  enum { most_listed = 5 }; /* Not counting the one that is added. */
  char name[16], listed[80];
  fatbin__writer list = fatbin__write_to(listed, sizeof listed);
  int targets = 0, own_is_new = 1;
  for (size_t i = 0; i <= job->count; i++) {
    const fatbin__image *image = sorted[i];
    if (image->label.kind != FATBIN__CUBIN) continue;
    if (image->reason && image->label.sm == job->sm && !image->label.suffix) own_is_new = 0;
    if (i && fatbin__same_target(&image->label, &sorted[i - 1]->label)) continue;
    fatbin__say(list, "%s%s", targets ? "," : "", fatbin__name(&image->label, name));
    targets++;
  }
  int existing = own_is_new ? targets - 1 : targets;
  if (existing <= most_listed) fatbin__say(out, "with --arch %s", listed);
  else fatbin__say(out, "with sm_%d added to the targets", job->sm);
}

static void fatbin__say_fix(fatbin__writer out, const fatbin__job *job, const fatbin__image **sorted) {
  char rebuild[128];
  fatbin__say_targets(fatbin__write_to(rebuild, sizeof rebuild), job, sorted);
  int forced = fatbin__any_refused(job, FATBIN__FORCED);
  int toolkit_too_new = fatbin__any_refused(job, FATBIN__ASSEMBLED_BY);
  int update = fatbin__driver_update(job);
  int jit_error = 0;
  for (size_t i = 0; i <= job->count; i++)
    if (sorted[i]->error == FATBIN__JIT_COMPILER_NOT_FOUND || sorted[i]->error == FATBIN__JIT_COMPILATION_DISABLED)
      jit_error = sorted[i]->error;

  if (forced || fatbin__any_refused(job, FATBIN__DISABLED)) {
    fatbin__say(out, "Unset CUDA_%s_PTX_JIT, or rebuild %s and PTX (the default)", forced ? "FORCE" : "DISABLE",
                rebuild);
    update = 0;
  } else if (jit_error) {
    fatbin__say(out, "%s, or rebuild %s",
                jit_error == FATBIN__JIT_COMPILATION_DISABLED
                    ? "Unset CUDA_DISABLE_PTX_JIT"
                    : "Install the driver's libnvidia-ptxjitcompiler (a container needs the `compute` capability)",
                rebuild);
    update = 0;
  } else if (fatbin__any_refused(job, FATBIN__NO_CODEC)) {
    fatbin__say(out, "Install that library, or pack the bundle again with --compress lz4");
  } else if (toolkit_too_new && job->cuda >= 1100) {
    fatbin__say(out, "Rebuild sm_%d with CUDA %d (--cuda %d)", job->sm, job->cuda / 100, job->cuda / 100);
  } else {
    fatbin__say(out, "Rebuild %s%s", rebuild, toolkit_too_new ? " and PTX" : "");
  }
  if (update) {
    fatbin__say(out, ", or update the driver to ");
    fatbin__say_branch(out, update);
  }
  fatbin__say(out, ".");
}

/* Gives each image's reason once, while the message stays within `room`. Returns whether all of them fitted. */
static int fatbin__say_reasons(fatbin__writer out, size_t room, const fatbin__job *job, const fatbin__image **sorted,
                               const fatbin__image *own, int skip_unfit) {
  char line[600];
  for (size_t i = 0; i <= job->count; i++) {
    if (sorted[i] == own || (skip_unfit && sorted[i]->reason == FATBIN__UNFIT)) continue;
    fatbin__say_reason(fatbin__write_to(line, sizeof line), job, sorted[i]);
    if (strstr(out.text, line)) continue;
    if (strlen(out.text) + strlen(line) > room) return 0;
    fatbin__say(out, "%s", line);
  }
  return 1;
}

/* The fix always has room. If the reasons do not, those that only say "is for another GPU" are left out first. */
static void fatbin__explain(fatbin__writer out, const fatbin__job *job) {
  const fatbin__image **sorted = (const fatbin__image **)malloc((job->count + 1) * sizeof *sorted);
  fatbin__image own; /* A cubin for the GPU's own target, which the fix proposes. */
  char fix[200];
  fatbin__say(out, "the bundle has no image for ");
  fatbin__say_gpu(out, job);
  if (!sorted) return;
  memset(&own, 0, sizeof own);
  own.label.kind = FATBIN__CUBIN;
  own.label.sm = job->sm;
  for (size_t i = 0; i < job->count; i++) sorted[i] = &job->images[i];
  sorted[job->count] = &own;
  qsort(sorted, job->count + 1, sizeof *sorted, fatbin__by_target);
  fatbin__say_fix(fatbin__write_to(fix, sizeof fix), job, sorted);

  size_t start = strlen(out.text);
  size_t room = out.room - strlen(fix) - sizeof "\n  ...\n";
  if (!fatbin__say_reasons(out, room, job, sorted, &own, 0)) {
    out.text[start] = 0;
    fatbin__say_reasons(out, room, job, sorted, &own, 1);
    fatbin__say(out, "\n  ...");
  }
  fatbin__say(out, "\n%s", fix);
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
    case FATBIN__NOT_INITIALIZED:
      why = "call cuInit and make a context current first. In a child forked after cuInit, CUDA cannot work";
      break;
    case FATBIN__STUB_LIBRARY:
      why = "libcuda.so.1 is the toolkit's stub; take its folder out of LD_LIBRARY_PATH";
      break;
    case FATBIN__NO_DEVICE:
      why = "the driver sees no GPU; check CUDA_VISIBLE_DEVICES and nvidia-smi";
      break;
    case FATBIN__INVALID_DEVICE:
      why = "there is no such device";
      break;
    case FATBIN__INVALID_CONTEXT:
      why = "no context is current on this thread; make one current first";
      break;
    case FATBIN__SYSTEM_DRIVER_MISMATCH:
      why = "libcuda.so.1 does not match the kernel's NVIDIA module; reboot, or remove the stale library";
      break;
    case FATBIN__COMPAT_NOT_SUPPORTED_ON_DEVICE:
      why = "this GPU does not support forward compatibility; remove the cuda-compat package";
      break;
  }
  return fatbin__fail(report, status, fatbin__error_name(status), why);
}

/* Turns the driver's 12040 into the tables' 1204. */
static int fatbin__cuda_of(int driver_version) { return driver_version / 1000 * 100 + driver_version % 1000 / 10; }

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
  if (!status) status = fatbin__cuda.version(&version);
  if (!status) status = fatbin__cuda.name(name, sizeof name - 1, device);
  if (!status) status = fatbin__cuda.attribute(&major, FATBIN__COMPUTE_CAPABILITY_MAJOR, device);
  if (!status) status = fatbin__cuda.attribute(&minor, FATBIN__COMPUTE_CAPABILITY_MINOR, device);
  if (status) return fatbin__driver_failed(report, status);
  job->sm = major * 10 + minor;
  job->cuda = fatbin__cuda_of(version);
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
  int status = fatbin__load_module(job, image, content, module);
  if (level && (!strcmp(level, "info") || !strcmp(level, "debug"))) {
    char name[16];
    const char *outcome = "loaded";
    if (status) outcome = "failed to load";
    else if (image->label.kind == FATBIN__PTX) outcome = "JIT-compiled";
    fprintf(stderr, "fatbin: %s %s on %s in %.3f s\n", outcome, fatbin__name(&image->label, name), job->device,
            fatbin__seconds() - start);
  }
  switch (status) {
    case FATBIN__JIT_COMPILER_NOT_FOUND:
    case FATBIN__JIT_COMPILATION_DISABLED: /* All other PTX would fare the same. */
      for (size_t i = 0; i < job->count; i++)
        if (job->images[i].label.kind == FATBIN__PTX && !job->images[i].reason)
          fatbin__refuse(&job->images[i], FATBIN__REFUSED, status);
      break;
    case FATBIN__INVALID_IMAGE:
    case FATBIN__NO_BINARY_FOR_GPU:
    case FATBIN__INVALID_PTX:
    case FATBIN__UNSUPPORTED_PTX_VERSION:
    case FATBIN__INVALID_SOURCE: fatbin__refuse(image, FATBIN__REFUSED, status);
  }
  return status;
}

/* Names the image that was taken, and any that was passed over for a reason that is not normal in a bundle. */
static void fatbin__report_choice(fatbin_report *report, const fatbin__job *job, const fatbin__image *image) {
  fatbin__writer out = fatbin__write_to(report->message, sizeof report->message);
  fatbin__name(&image->label, report->target);
  for (size_t i = 0; i < job->count; i++) {
    if (job->images[i].reason <= FATBIN__ASSEMBLED_BY) continue;
    if (!*out.text) fatbin__say(out, "took %s, because", report->target);
    fatbin__say_reason(out, job, &job->images[i]);
  }
}

static int fatbin__out_of_memory(fatbin_report *report) {
  return fatbin__fail(report, FATBIN__OUT_OF_MEMORY, "cannot unpack the bundle", "out of memory");
}

/* Takes images in turn until one serves. It is loaded if there is a `module`, and given if there is a `copy`. */
static int fatbin__choose(fatbin__job *job, void **module, void **copy, size_t *size, fatbin_report *report) {
  /* The driver applies these variables only to whole containers, and the loader never gives it one. */
  int has_device = *job->device != 0;
  int cubins_allowed = !has_device || !fatbin__is_set("CUDA_FORCE_PTX_JIT");
  int jit_allowed = !has_device || !fatbin__is_set("CUDA_DISABLE_PTX_JIT");
  int error = FATBIN__NO_BINARY_FOR_GPU;
  for (;;) {
    fatbin__image *image = fatbin__next(job, cubins_allowed);
    if (!image) break;
    fatbin__span content = fatbin__bytes(NULL, 0);
    int status = fatbin__judge(job, image, jit_allowed, &content);
    if (job->out_of_memory) return fatbin__out_of_memory(report);
    if (!status && job->needs_content) {
      char *text = (char *)calloc(1, content.size + 1); /* The copy is aligned, and ends with a NUL. */
      if (!text) return fatbin__out_of_memory(report);
      memcpy(text, content.data, content.size);
      if (module) status = fatbin__try(job, image, text, module);
      if (copy) {
        *copy = text;
        *size = content.size;
      } else {
        free(text);
      }
    }
    if (!status) {
      if (report) fatbin__report_choice(report, job, image);
      return 0;
    }
    if (!image->reason) return fatbin__driver_failed(report, status);
    if (error == FATBIN__NO_BINARY_FOR_GPU) error = status;
  }
  if (report) {
    report->target[0] = 0;
    fatbin__explain(fatbin__write_to(report->message, sizeof report->message), job);
  }
  return error;
}

static int fatbin__run(fatbin__job *job, fatbin__span bundle, void **module, void **copy, size_t *size,
                       fatbin_report *report) {
  job->needs_content = module || copy;
  const char *fault = bundle.data && bundle.size ? fatbin__list(job, bundle) : "it is empty";
  int status;
  if (fault) {
    status = job->out_of_memory ? FATBIN__OUT_OF_MEMORY : FATBIN__INVALID_IMAGE;
    fatbin__fail(report, status, "cannot read the bundle", fault);
  } else {
    status = fatbin__choose(job, module, copy, size, report);
  }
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
  job.cuda = fatbin__cuda_of(driver_version);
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
  *image = NULL;
  *image_size = 0;
  return fatbin__run_for(fatbin__bytes(bundle, size), capability, driver_version, image, image_size, report);
}

#endif
