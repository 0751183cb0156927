/* Comes before each of QuickJS's files. It makes a step of every call, jump and turn of a loop in
 * their text, so built-ins, regular expressions, the compiler and the collector are all counted,
 * and alike under any C compiler. */

/* These first, so that the macros below leave them alone. */
#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <malloc.h>
#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "meter.h"

/* A script gets a RangeError at the first depth. The second ends a recursion that QuickJS does
 * not check. src/engine.rs sizes the real stack by it. */
#define DEPTH_OF_ERROR 10000
#define DEPTH_MAX 11000
#define BYTES_PER_DEPTH 256
#define BYTES_PER_STEP 8

#define METER_INLINE static inline __attribute__((always_inline))

METER_INLINE int meter_charge(int64_t steps)
{
    if (__builtin_expect((meter.steps_left -= steps) < 0, 0))
        meter_stop(METER_STEPS);
    return 0;
}

METER_INLINE uint64_t meter_enter(void)
{
    meter_charge(1);
    if (__builtin_expect(meter.depth >= DEPTH_MAX, 0))
        meter_stop(METER_DEPTH);
    return meter.depth++;
}

METER_INLINE void meter_leave(const uint64_t *depth)
{
    meter.depth = *depth;
}

#define METER_FRAME const uint64_t meter_frame __attribute__((cleanup(meter_leave))) = meter_enter();

/* The bytes count until the calling function returns. */
METER_INLINE bool meter_is_too_deep(size_t more_bytes)
{
    if (meter.depth + more_bytes / BYTES_PER_DEPTH > DEPTH_OF_ERROR)
        return true;
    meter.depth += more_bytes / BYTES_PER_DEPTH;
    return false;
}

METER_INLINE uintptr_t meter_offset(const void *address)
{
    return address ? (uintptr_t)address - meter.heap : 0;
}

METER_INLINE double meter_one_nan(double number)
{
    return isnan(number) ? NAN : number;
}

METER_INLINE size_t meter_bytes(size_t bytes)
{
    meter_charge(bytes / BYTES_PER_STEP);
    return bytes;
}

METER_INLINE int meter_memcmp(const void *one, const void *other, size_t bytes)
{
    int order = memcmp(one, other, meter_bytes(bytes));
    return (order > 0) - (order < 0);
}

METER_INLINE void *meter_memchr(const void *start, int byte, size_t bytes)
{
    char *found = memchr(start, byte, bytes);
    meter_bytes(found ? (size_t)(found - (const char *)start) : bytes);
    return found;
}

METER_INLINE const char *meter_text(const char *text)
{
    meter_bytes(strlen(text));
    return text;
}

METER_INLINE double meter_strtod(const char *text, char **end)
{
    char *stop;
    double number = strtod(text, &stop);
    meter_charge(16 + 8 * (stop - text));
    if (end)
        *end = stop;
    return number;
}

/* It takes a turn for each bit that the quotient has. */
METER_INLINE double meter_fmod(double dividend, double divisor)
{
    if (isnormal(dividend) && isfinite(divisor) && divisor != 0 && fabs(dividend) > fabs(divisor))
        meter_charge(ilogb(dividend) - ilogb(divisor));
    return fmod(dividend, divisor);
}

#define memcpy(to, from, bytes) memcpy(to, from, meter_bytes(bytes))
#define memmove(to, from, bytes) memmove(to, from, meter_bytes(bytes))
#define memset(to, byte, bytes) memset(to, byte, meter_bytes(bytes))
#define memcmp meter_memcmp
#define memchr meter_memchr
#define strlen(text) meter_bytes(strlen(text))
#define strchr(text, byte) strchr(meter_text(text), byte)
#define strrchr(text, byte) strrchr(meter_text(text), byte)
#define strstr(text, part) strstr(meter_text(text), part)
#define strtod meter_strtod
#define fmod meter_fmod
#define abort() meter_stop(METER_BROKEN)

/* The agreed time, and no time zone. */
int64_t troika_now(void);
#define localtime_r(time, parts) ((parts)->tm_gmtoff = 0)

/* C libraries round these differently. src/maths.rs has them. */
#define METER_MATHS(name) \
    double troika_##name(double); \
    METER_INLINE double meter_##name(double x) { meter_charge(16); return troika_##name(x); }
#define METER_MATHS_OF_TWO(name) \
    double troika_##name(double, double); \
    METER_INLINE double meter_##name(double x, double y) { meter_charge(32); return troika_##name(x, y); }
METER_MATHS(acos) METER_MATHS(acosh) METER_MATHS(asin) METER_MATHS(asinh) METER_MATHS(atan)
METER_MATHS(atanh) METER_MATHS(cbrt) METER_MATHS(cos) METER_MATHS(cosh) METER_MATHS(exp)
METER_MATHS(expm1) METER_MATHS(log) METER_MATHS(log10) METER_MATHS(log1p) METER_MATHS(log2)
METER_MATHS(sin) METER_MATHS(sinh) METER_MATHS(tan) METER_MATHS(tanh)
METER_MATHS_OF_TWO(atan2) METER_MATHS_OF_TWO(hypot) METER_MATHS_OF_TWO(pow)
#define acos meter_acos
#define acosh meter_acosh
#define asin meter_asin
#define asinh meter_asinh
#define atan meter_atan
#define atan2 meter_atan2
#define atanh meter_atanh
#define cbrt meter_cbrt
#define cos meter_cos
#define cosh meter_cosh
#define exp meter_exp
#define expm1 meter_expm1
#define hypot meter_hypot
#define log meter_log
#define log10 meter_log10
#define log1p meter_log1p
#define log2 meter_log2
#define pow meter_pow
#define sin meter_sin
#define sinh meter_sinh
#define tan meter_tan
#define tanh meter_tanh

/* The interpreter goes from one instruction to the next by `goto`. `do { } while (0)` is no loop. */
#define METER_IS_ONCE(text) (sizeof(text) == 2 && text[0] == '0')
#define while(...) while (METER_IS_ONCE(#__VA_ARGS__) || meter_charge(1), (__VA_ARGS__))
#define for(...) for (__VA_ARGS__) if (meter_charge(1)) {} else
#define goto if (meter_charge(1)) {} else goto
