/* The tensor cores, for the C that ../instructions/matrix.py generates. Lane 0 calls these for its whole warp. */
#pragma once
#include "kernel.h"

#include <string.h>

#define MATRIX_WORDS w->matrix_words[INDEX_IN_BLOCK]
#define WARP_WORDS (w->matrix_words + INDEX_IN_BLOCK)

/* ---- Which lane holds which element. ---- */

typedef enum {
  ELEMENT_F64, ELEMENT_F32, ELEMENT_TF32, ELEMENT_F16, ELEMENT_BF16, ELEMENT_E4M3, ELEMENT_E5M2,
  ELEMENT_S32, ELEMENT_S8, ELEMENT_U8, ELEMENT_S4, ELEMENT_U4, ELEMENT_B1,
} Element;

/* The first two cut the matrix into tiles of 8 rows, which are counted downwards and then across. Four lanes share
   a row of a tile, and each holds a run of it: one register of a factor, or two elements of an accumulator. That is
   the documented layout of `mma`. PTX leaves the layout of `wmma` open, and we use the same.

   The others are for Volta's mma.m8n8k4, where eight lanes, called a quad pair, hold each of four products. */
typedef enum { FACTOR, ACCUMULATOR, VOLTA_BY_ROW, VOLTA_BY_COLUMN, VOLTA_ACCUMULATOR } Layout;

typedef struct {
  Element element;
  u32 bits, rows, columns; /* All are powers of two. */
  Layout layout;
  u32 first_word;
} Fragment;

typedef struct {
  u32 row, column;
} Place;

enum { TILE_ROWS = 8, LANES_PER_ROW = 4, FIRST_QUAD_PAIR = 0x000f000f };

INLINE u32 quotient(u32 x, u32 power_of_two) { return x >> __builtin_ctz(power_of_two); }
INLINE u32 modulo(u32 x, u32 power_of_two) { return x & (power_of_two - 1); }

/* An index beyond the lane's share starts again at its first element. */
INLINE Place place_of(const Fragment *fragment, u32 lane, u32 index) {
  u32 volta_rows = lane < 16 ? 0 : 4;
  switch (fragment->layout) {
    case VOLTA_BY_ROW: return (Place){volta_rows + lane % 4, index};
    case VOLTA_BY_COLUMN: return (Place){volta_rows + index, lane % 4};
    case VOLTA_ACCUMULATOR: return (Place){volta_rows + (lane & 1) + (index & 2), (lane & 2) + (index & 5)};
    default: break;
  }
  u32 run = fragment->bits < 32 ? quotient(32, fragment->bits) : 1;
  if (fragment->layout == ACCUMULATOR) run = 2;
  u32 tile = quotient(index, run);
  u32 tiles_down = fragment->rows / TILE_ROWS;
  u32 row = modulo(tile, tiles_down) * TILE_ROWS + lane / LANES_PER_ROW;
  u32 column = (quotient(tile, tiles_down) * LANES_PER_ROW + lane % LANES_PER_ROW) * run + modulo(index, run);
  return (Place){row, modulo(column, fragment->columns)};
}

/* ---- Elements. ---- */

INLINE u64 get_element(const u32 *words, u32 index, u32 bits) {
  if (bits == 64) return words[2 * index] | (u64)words[2 * index + 1] << 32;
  return words[index * bits / 32] >> (index * bits % 32) & low_bits(bits);
}

INLINE void set_element(u32 *words, u32 index, u32 bits, u64 value) {
  u32 *word = &words[index * bits / 32];
  if (bits == 64) memcpy(word, &value, sizeof value);
  else *word = insert_field(value, *word, index * bits % 32, bits, 32);
}

/* A double holds every element exactly, and every sum of integers that a product makes. */
INLINE double decode(u64 bits, const Fragment *fragment) {
  switch (fragment->element) {
    case ELEMENT_F64: return as_f64(bits);
    case ELEMENT_F32: return as_f32(bits);
    case ELEMENT_TF32: return as_f32(bits - bits % TF32_UNIT);
    case ELEMENT_F16: return from_half(bits, F16, false);
    case ELEMENT_BF16: return as_f32(bits << 16);
    case ELEMENT_E4M3: return from_fp8(bits, E4M3);
    case ELEMENT_E5M2: return from_fp8(bits, E5M2);
    case ELEMENT_S32:
    case ELEMENT_S8:
    case ELEMENT_S4: return extend(bits, fragment->bits, true);
    default: return bits;
  }
}

INLINE u64 encode(double x, Element element, bool saturates) {
  switch (element) {
    case ELEMENT_F64: return bits_f64(x);
    case ELEMENT_F32: return bits_f32(x);
    case ELEMENT_F16: return to_half(x, F16, NEAREST, false);
    default: return (u32)(saturates ? clamp(x, INT32_MIN, INT32_MAX) : (s64)x);
  }
}

/* ---- Products. ---- */

typedef struct {
  Fragment d, a, b, c;
  int rounding; /* For f64. */
  bool uses_xor, saturates;
} Product;

typedef u32 MatrixWords[MATRIX_WORD_COUNT];

INLINE u32 share_of(const Fragment *fragment, u32 lanes) {
  return quotient(fragment->rows * fragment->columns, __builtin_popcount(lanes));
}

/* Fills `matrix`, by rows, from the fragments of the lanes in the mask `lanes`. */
OUTLINE void assemble(double *restrict matrix, MatrixWords *warp, u32 lanes, const Fragment *restrict fragment) {
  u32 share = share_of(fragment, lanes);
  FOR_LANES(lane, lanes) {
    for (u32 index = 0; index < share; index++) {
      Place place = place_of(fragment, lane, index);
      u64 bits = get_element(warp[lane] + fragment->first_word, index, fragment->bits);
      matrix[place.row * fragment->columns + place.column] = decode(bits, fragment);
    }
  }
}

/* A sum of floats is rounded once, at the end. Hardware rounds more often, in ways that PTX leaves open. */
INLINE double accumulate(const Product *product, double sum, const double *a, const double *b) {
  u32 length = product->a.columns;
  if (product->uses_xor) {
    for (u32 k = 0; k < length; k++) sum += a[k] != b[k];
  } else if (product->rounding != NEAREST) {
    for (u32 k = 0; k < length; k++) sum = rounded_f64(product->rounding, FUSED, a[k], b[k], sum);
  } else {
    for (u32 k = 0; k < length; k++) sum = __builtin_fma(a[k], b[k], sum);
  }
  return sum;
}

/* A sparse row is cut into groups of four units, which have 16 bits, or 8 for narrower elements. Two units of each
   group are stored, and four bits of one lane's metadata say which. Returns the column of a stored element. */
INLINE u32 dense_column(const Fragment *a, const u64 *metadata, u32 row, u32 stored_column) {
  u32 unit_bits = a->bits < 16 ? 8 : 16, bit = stored_column * a->bits;
  u32 unit = bit / unit_bits, group = unit / 2, half = row / TILE_ROWS;
  const u64 *of_row = metadata + row % TILE_ROWS * LANES_PER_ROW;
  u32 indices;
  if (unit_bits == 16) indices = of_row[group / 4] >> (16 * half + group % 4 * 4);
  else indices = of_row[group / 8 * 2 + half] >> (group % 8 * 4);
  u32 shift = 2 * (unit % 2);
  u32 dense_unit = 4 * group + ((indices >> shift) & 3);
  return (dense_unit * unit_bits + bit % unit_bits) / a->bits;
}

OUTLINE void multiply_in_lanes(MatrixWords *warp, u32 lanes, const Product *restrict product, const u64 *metadata) {
  const Fragment *d = &product->d;
  u32 length = product->a.columns, share = share_of(d, lanes);
  double a[d->rows * length], b[d->columns * product->b.columns], c[d->rows * d->columns], picked[length];
  assemble(a, warp, lanes, &product->a);
  assemble(b, warp, lanes, &product->b);
  assemble(c, warp, lanes, &product->c);
  FOR_LANES(lane, lanes) {
    for (u32 index = 0; index < share; index++) {
      Place at = place_of(d, lane, index);
      const double *factors = b + at.column * product->b.columns;
      if (metadata) {
        for (u32 k = 0; k < length; k++) picked[k] = factors[dense_column(&product->a, metadata, at.row, k)];
        factors = picked;
      }
      double sum = accumulate(product, c[at.row * d->columns + at.column], a + at.row * length, factors);
      set_element(warp[lane], index, d->bits, encode(sum, d->element, product->saturates));
    }
  }
}

/* `metadata` is NULL for a dense product. For a sparse one it starts at the first lane that the selector names. */
OUTLINE void multiply(MatrixWords *warp, const Product *product, const u64 *metadata) {
  if (product->a.layout == FACTOR) {
    multiply_in_lanes(warp, ~0u, product, metadata);
    return;
  }
  for (int pair = 0; pair < 4; pair++) multiply_in_lanes(warp, FIRST_QUAD_PAIR << 4 * pair, product, NULL);
}

/* ---- wmma.load and wmma.store. ---- */

/* A matrix in memory. Its strides count elements. */
typedef struct {
  Site *site;
  u64 address, row_stride, column_stride;
  int line;
} StoredMatrix;

INLINE u32 bytes_of(const Fragment *fragment) { return (fragment->bits + 7) / 8; }

INLINE u64 bit_offset(const Fragment *fragment, const StoredMatrix *stored, u32 lane, u32 index) {
  Place place = place_of(fragment, lane, index);
  return (place.row * stored->row_stride + place.column * stored->column_stride) * fragment->bits;
}

/* Fills the first `words` of each lane. A fault names the lane that makes the access. */
OUTLINE void load_fragments(const Worker *w, Thread *t, const Fragment *fragment, const StoredMatrix *stored,
                            u32 words) {
  u32 size = bytes_of(fragment);
  for (u32 lane = 0; lane < 32; lane++)
    for (u32 index = 0; index < quotient(32 * words, fragment->bits); index++) {
      u64 bit = bit_offset(fragment, stored, lane, index), value = 0;
      u64 address = stored->address + bit / 8;
      memcpy(&value, checked_generic(w, t + lane, 0, stored->site, address, size, stored->line), size);
      set_element(WARP_WORDS[lane], index, fragment->bits, value >> bit % 8);
    }
}

OUTLINE void store_fragments(const Worker *w, Thread *t, const Fragment *fragment, const StoredMatrix *stored) {
  u32 size = bytes_of(fragment);
  for (u32 lane = 0; lane < 32; lane++)
    for (u32 index = 0; index < share_of(fragment, ~0u); index++) {
      u64 address = stored->address + bit_offset(fragment, stored, lane, index) / 8;
      u64 value = get_element(WARP_WORDS[lane], index, fragment->bits);
      memcpy(checked_generic(w, t + lane, 0, stored->site, address, size, stored->line), &value, size);
    }
}

/* ---- ldmatrix, stmatrix and movmatrix, on matrices of 8 x 8 halves. A lane holds two neighbours in a row. ---- */

INLINE u32 lane_holding(u32 row, u32 column) { return row * LANES_PER_ROW + column / 2; }

/* Each lane has offered the generic address of one row. */
OUTLINE void move_rows(const Worker *w, Thread *t, u32 count, bool transposes, bool is_store, int line) {
  for (u32 address_lane = 0; address_lane < count * TILE_ROWS; address_lane++) {
    u64 address = t->peers[address_lane];
    if (!IN_WINDOW(address, SHARED_WINDOW)) (w->fail)(t + address_lane, BAD_SHARED, address, 16, line);
    u16 *in_memory = checked_shared(w, t + address_lane, address, 16, line);
    for (u32 position = 0; position < 8; position++) {
      u32 row = transposes ? position : address_lane % TILE_ROWS;
      u32 column = transposes ? address_lane % TILE_ROWS : position;
      u16 *in_register = (u16 *)&WARP_WORDS[lane_holding(row, column)][address_lane / TILE_ROWS] + column % 2;
      if (is_store) in_memory[position] = *in_register;
      else *in_register = in_memory[position];
    }
  }
}

/* Returns the lane's register of the transpose, given each lane's register of the matrix. */
OUTLINE u32 transposed(const u64 *registers, u32 lane) {
  u32 column = lane / LANES_PER_ROW, first_row = lane % LANES_PER_ROW * 2, shift = column % 2 * 16;
  u16 low = registers[lane_holding(first_row, column)] >> shift;
  u16 high = registers[lane_holding(first_row + 1, column)] >> shift;
  return low | (u32)high << 16;
}
