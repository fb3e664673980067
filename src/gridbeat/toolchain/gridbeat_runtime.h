/* What gridbeat's runtimes need from a system, and what they return. They use no heap and no operating system. */
#ifndef GRIDBEAT_RUNTIME_H
#define GRIDBEAT_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

enum gridbeat_status {
    GRIDBEAT_OK,
    GRIDBEAT_BAD_ARGUMENT, /* a null pointer, an input out of range, or nothing is loaded */
    GRIDBEAT_BAD_MEMORY,   /* too small, not on a multiple of 4096, or past the chip's 32 address bits */
    GRIDBEAT_NO_CHIP,      /* the registers do not keep what is written to them */
    GRIDBEAT_BUSY,         /* an earlier run has not ended */
    GRIDBEAT_TIMEOUT,
    GRIDBEAT_BUS_ERROR, /* the memory gave the chip an error */
    GRIDBEAT_HOST_ERROR /* the callback for host layers is missing, or failed */
};

/* Only `registers` must be set, or else both `read` and `write`. Every hook is given `context`. */
struct gridbeat_platform {
    volatile uint32_t *registers;
    uint32_t (*read)(void *context, uint32_t offset);
    void (*write)(void *context, uint32_t offset, uint32_t value);
    /* The longest wait for the chip, in ticks of `now`; 0 waits for ever. */
    uint32_t timeout;
    /* A counter that rises and wraps at 2^32. Without it, each look at the chip is a tick. */
    uint32_t (*now)(void *context);
    /* Returns once the chip's interrupt is high, after `ticks`, or sooner. Without it, the runtime polls. */
    void (*sleep)(void *context, uint32_t ticks);
    /* Makes the processor's writes visible to the chip: a cache's write-back, and a barrier. */
    void (*flush)(void *context, void *start, size_t bytes);
    /* Makes the chip's writes visible to the processor. */
    void (*invalidate)(void *context, void *start, size_t bytes);
    void *context;
};

/* The rest is for the runtimes. */

static inline int gridbeat_has_registers(const struct gridbeat_platform *p) {
    return p->registers || (p->read && p->write);
}

static inline uint32_t gridbeat_read(const struct gridbeat_platform *p, uint32_t offset) {
    return p->read ? p->read(p->context, offset) : p->registers[offset / 4];
}

static inline void gridbeat_write(const struct gridbeat_platform *p, uint32_t offset, uint32_t value) {
    if (p->write) p->write(p->context, offset, value);
    else p->registers[offset / 4] = value;
}

/* One wait. It starts as zeros. */
struct gridbeat_wait {
    uint64_t ticks;
    uint32_t last;
    int started;
};

/* Call between looks at the chip. It returns 0 once the time is up, and else rests if it may and can. */
static inline int gridbeat_keep_waiting(const struct gridbeat_platform *p, struct gridbeat_wait *wait, int may_sleep) {
    const uint32_t now = p->now ? p->now(p->context) : wait->last + 1;
    if (wait->started) wait->ticks += (uint32_t)(now - wait->last);
    wait->last = now;
    wait->started = 1;
    if (p->timeout && wait->ticks > p->timeout) return 0;
    if (may_sleep && p->sleep) {
        const uint64_t left = p->timeout ? p->timeout - wait->ticks + 1 : UINT32_MAX;
        p->sleep(p->context, left < INT32_MAX ? (uint32_t)left : INT32_MAX); /* so that `now` cannot wrap unseen */
    }
    return 1;
}

#endif
