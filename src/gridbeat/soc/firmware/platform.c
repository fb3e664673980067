#include "platform.h"

#define TEXT(number) #number
#define WRITE_CSR(name, value) __asm__ volatile("csrw " TEXT(name) ", %0" : : "r"(value) : "memory")
#define MACHINE_INTERRUPTS 0x8u
#define EXTERNAL_INTERRUPTS 0x800u

typedef uint32_t __attribute__((may_alias)) word;

static volatile int woken;

void *memcpy(void *target, const void *source, size_t bytes) {
    uint8_t *to = target;
    const uint8_t *from = source;
    if (((uintptr_t)to | (uintptr_t)from) % 4 == 0)
        for (; bytes >= 4; bytes -= 4, to += 4, from += 4) *(word *)to = *(const word *)from;
    while (bytes--) *to++ = *from++;
    return target;
}

void *memset(void *target, int byte, size_t bytes) {
    for (uint8_t *to = target; bytes--;) *to++ = (uint8_t)byte;
    return target;
}

/* VexRiscv has its mask of interrupts in this register. */
static inline void unmask(uint32_t interrupts) { WRITE_CSR(0xbc0, interrupts); }

/* The chip's interrupt stays high until its next start, so it is masked and not cleared. */
__attribute__((interrupt, aligned(4))) static void wake(void) {
    unmask(0);
    woken = 1;
}

uint64_t uptime(void) {
    TIMER0_UPTIME_LATCH = 1;
    return (uint64_t)(&TIMER0_UPTIME_CYCLES)[-1] << 32 | TIMER0_UPTIME_CYCLES;
}

static uint32_t now(void *context) {
    (void)context;
    TIMER0_UPTIME_LATCH = 1;
    return TIMER0_UPTIME_CYCLES;
}

static void sleep(void *context, uint32_t ticks) {
    (void)context;
    TIMER0_EN = 0;
    TIMER0_LOAD = ticks;
    TIMER0_EV_PENDING = 1;
    TIMER0_EN = 1;
    woken = 0;
    unmask(1u << CHIP_INTERRUPT | 1u << TIMER0_INTERRUPT);
    while (!woken) {} /* in the cache, so the bus is left to the chip */
}

/* The data cache writes through, so it needs no flush. This instruction of VexRiscv's empties it. */
static void invalidate(void *context, void *start, size_t bytes) {
    (void)context, (void)start, (void)bytes;
    __asm__ volatile(".word 0x500f" : : : "memory");
}

struct gridbeat_platform start_platform(uint32_t timeout) {
    unmask(0);
    WRITE_CSR(mtvec, (uintptr_t)wake);
    WRITE_CSR(mie, EXTERNAL_INTERRUPTS);
    WRITE_CSR(mstatus, MACHINE_INTERRUPTS);
    CHIP_EV_ENABLE = 1;
    TIMER0_EV_ENABLE = 1;
    return (struct gridbeat_platform){
        .registers = (volatile uint32_t *)CHIP_BASE, .timeout = timeout, .now = now, .sleep = sleep, .invalidate = invalidate};
}

static void print_character(char character) {
    while (UART_TXFULL) {}
    UART_RXTX = (uint8_t)character;
}

static void print_text(const char *text) {
    while (*text) print_character(*text++);
}

static void print_hex(uint32_t value, int digits) {
    while (digits--) print_character("0123456789abcdef"[value >> 4 * digits & 15]);
}

static void print_count(uint64_t count) {
    print_character(' ');
    print_hex((uint32_t)(count >> 32), 4);
    print_hex((uint32_t)count, 8);
}

void print_bytes(const void *start, size_t count) {
    for (const uint8_t *byte = start; count--;) print_hex(*byte++, 2);
}

void print_cycles(uint64_t chip, uint64_t processor) {
    print_count(chip);
    print_count(processor);
    print_text("\r\n");
}

int finish(enum gridbeat_status status) {
    if (status != GRIDBEAT_OK) {
        print_text("error ");
        print_hex(status, 1);
        print_text("\r\n");
    }
    print_text("end\r\n");
    return status;
}
