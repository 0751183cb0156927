/* The way into the interpreter, and the sudden way out. Rust cannot call setjmp. */

#include <setjmp.h>

#include "meter.h"

__thread struct meter meter;
static __thread jmp_buf way_out;
static __thread int reason;

struct meter *meter_of_thread(void)
{
    return &meter;
}

/* Returns 0, or why the work was stopped. */
int meter_run(void (*work)(void))
{
    if (_setjmp(way_out))
        return reason;
    work();
    return 0;
}

void meter_stop(int why)
{
    reason = why;
    _longjmp(way_out, 1);
}
