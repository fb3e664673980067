/* The system's side of the runtimes, and its serial port. Variables start with any value: nothing clears them. */
#pragma once

#include "gridbeat_runtime.h"
#include "gridbeat_soc.h"

extern const uint32_t samples[];

void *memcpy(void *target, const void *source, size_t bytes);
void *memset(void *target, int byte, size_t bytes);

struct gridbeat_platform start_platform(uint32_t timeout);
uint64_t uptime(void);

/* A run is one line, all in hexadecimal: its bytes, the chip's cycles, and the processor's. */
void print_bytes(const void *start, size_t count);
void print_cycles(uint64_t chip, uint64_t processor);
/* Prints any error, and then "end". */
int finish(enum gridbeat_status status);
