// The SIMD intrinsics, such as __vsubss4, which treat a word as four bytes or two halves.
// clang makes them of Kepler's video instructions, which later GPUs emulate in some thirty instructions each.
// These work on all lanes at once with ordinary arithmetic, keeping each lane's carry from reaching the next.
#pragma once
#pragma clang system_header

#define FATBIN_LANES static __device__ inline __attribute__((always_inline)) unsigned

// TOP has the highest bit of each lane. SPREAD is the prmt selector that copies that bit throughout its lane.
template <unsigned _TOP, unsigned _ONE, unsigned _SPREAD> struct __fatbin_lanes {
  FATBIN_LANES __spread(unsigned __x) {
    asm("prmt.b32 %0, %0, 0, %1;" : "+r"(__x) : "n"(_SPREAD));
    return __x;
  }
  FATBIN_LANES __choose(unsigned __mask, unsigned __a, unsigned __b) { return (__a & __mask) | (__b & ~__mask); }
  FATBIN_LANES __one_if(unsigned __mask) { return __mask & _ONE; }

  FATBIN_LANES __add(unsigned __a, unsigned __b) { return ((__a & ~_TOP) + (__b & ~_TOP)) ^ ((__a ^ __b) & _TOP); }
  FATBIN_LANES __sub(unsigned __a, unsigned __b) { return ((__a | _TOP) - (__b & ~_TOP)) ^ (~(__a ^ __b) & _TOP); }

  FATBIN_LANES __ne(unsigned __a, unsigned __b) { return __spread((((__a ^ __b) & ~_TOP) + ~_TOP) | (__a ^ __b)); }
  FATBIN_LANES __eq(unsigned __a, unsigned __b) { return ~__ne(__a, __b); }
  // Where the top bits differ they decide, and elsewhere the borrow from the lower bits does.
  FATBIN_LANES __geu(unsigned __a, unsigned __b) {
    return __spread(__choose(__a ^ __b, __a, (__a | _TOP) - (__b & ~_TOP)));
  }
  FATBIN_LANES __ges(unsigned __a, unsigned __b) {
    return __spread(__choose(__a ^ __b, __b, (__a | _TOP) - (__b & ~_TOP)));
  }

  // A signed result that overflows becomes the limit on the side of the first operand.
  FATBIN_LANES __saturate(unsigned __overflow, unsigned __a, unsigned __result) {
    return __choose(__spread(__overflow), __spread(__a) ^ ~_TOP, __result);
  }
  FATBIN_LANES __addss(unsigned __a, unsigned __b) {
    return __saturate(~(__a ^ __b) & (__a ^ __add(__a, __b)), __a, __add(__a, __b));
  }
  FATBIN_LANES __subss(unsigned __a, unsigned __b) {
    return __saturate((__a ^ __b) & (__a ^ __sub(__a, __b)), __a, __sub(__a, __b));
  }
  FATBIN_LANES __abs(unsigned __a) { return (__a ^ __spread(__a)) + __one_if(__spread(__a)); }
  FATBIN_LANES __half_of_difference(unsigned __a, unsigned __b) { return ((__a ^ __b) & ~_ONE) >> 1; }
};

#define FATBIN_UNARY(name, result) FATBIN_LANES name(unsigned __a) FATBIN_PREFERRED { return result; }
#define FATBIN_BINARY(name, result) FATBIN_LANES name(unsigned __a, unsigned __b) FATBIN_PREFERRED { return result; }
#define FATBIN_COMPARISON(name, L, mask) \
  FATBIN_BINARY(__vcmp##name, mask)      \
  FATBIN_BINARY(__vset##name, L::__one_if(mask))
#define FATBIN_INEQUALITIES(ending, L, at_least)                              \
  FATBIN_COMPARISON(ge##ending, L, L::at_least(__a, __b))                     \
  FATBIN_COMPARISON(le##ending, L, L::at_least(__b, __a))                     \
  FATBIN_COMPARISON(lt##ending, L, ~L::at_least(__a, __b))                    \
  FATBIN_COMPARISON(gt##ending, L, ~L::at_least(__b, __a))                    \
  FATBIN_BINARY(__vmax##ending, L::__choose(L::at_least(__a, __b), __a, __b)) \
  FATBIN_BINARY(__vmin##ending, L::__choose(L::at_least(__a, __b), __b, __a))
#define FATBIN_SIMD(lanes, L)                                                              \
  FATBIN_COMPARISON(eq##lanes, L, L::__eq(__a, __b))                                       \
  FATBIN_COMPARISON(ne##lanes, L, L::__ne(__a, __b))                                       \
  FATBIN_INEQUALITIES(u##lanes, L, __geu)                                                  \
  FATBIN_INEQUALITIES(s##lanes, L, __ges)                                                  \
  FATBIN_BINARY(__vadd##lanes, L::__add(__a, __b))                                         \
  FATBIN_BINARY(__vsub##lanes, L::__sub(__a, __b))                                         \
  FATBIN_BINARY(__vaddss##lanes, L::__addss(__a, __b))                                     \
  FATBIN_BINARY(__vsubss##lanes, L::__subss(__a, __b))                                     \
  FATBIN_BINARY(__vaddus##lanes, L::__add(__a, __b) | ~L::__geu(~__a, __b))                \
  FATBIN_BINARY(__vsubus##lanes, L::__sub(__a, __b) & L::__geu(__a, __b))                  \
  FATBIN_BINARY(__vavgu##lanes, (__a | __b) - L::__half_of_difference(__a, __b))           \
  FATBIN_BINARY(__vhaddu##lanes, (__a & __b) + L::__half_of_difference(__a, __b))          \
  FATBIN_BINARY(__vabsdiffs##lanes, L::__sub(__vmaxs##lanes(__a, __b), __vmins##lanes(__a, __b))) \
  FATBIN_UNARY(__vneg##lanes, L::__sub(0, __a))                                            \
  FATBIN_UNARY(__vnegss##lanes, L::__subss(0, __a))                                        \
  FATBIN_UNARY(__vabs##lanes, L::__abs(__a))                                               \
  FATBIN_UNARY(__vabsss##lanes, L::__abs(__a) ^ L::__spread(L::__abs(__a)))

using __fatbin_halves = __fatbin_lanes<0x80008000, 0x00010001, 0xbb99>;
using __fatbin_bytes = __fatbin_lanes<0x80808080, 0x01010101, 0xba98>;
FATBIN_SIMD(2, __fatbin_halves)
FATBIN_SIMD(4, __fatbin_bytes)

#undef FATBIN_SIMD
#undef FATBIN_INEQUALITIES
#undef FATBIN_COMPARISON
#undef FATBIN_BINARY
#undef FATBIN_UNARY
#undef FATBIN_LANES
