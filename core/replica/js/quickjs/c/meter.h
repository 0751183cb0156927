/* What a script has used. src/meter.rs is the other side of this. */

#include <stdint.h>

enum { METER_STEPS = 1, METER_DEPTH = 3, METER_BROKEN = 4 };

struct meter {
    int64_t steps_left;
    uint64_t depth;
    uintptr_t heap;
    void *session;
};

extern __thread struct meter meter;

/* Leaves the interpreter at once, however deep. Its heap is of no use afterwards. */
__attribute__((noreturn, cold)) void meter_stop(int why);
