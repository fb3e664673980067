/* Runs each batch of the samples on the NPU, and prints every value that the chip makes. */
#include "gridbeat_npu_model.h"
#include "platform.h"
#include "samples.h"

/* For each value: the segment that makes it, or -1, and where it lies in `arrays` and, if it is given, in a batch. */
static const struct {
    int32_t maker;
    uint32_t array, given;
} places[GRIDBEAT_VALUES] = PLACES;

static uint8_t memory[GRIDBEAT_MEMORY_BYTES] __attribute__((aligned(4096)));
static uint8_t arrays[ARRAY_BYTES] __attribute__((aligned(8)));
static void *values[GRIDBEAT_VALUES];
static const uint8_t *batch;

static void give(int32_t maker) {
    for (uint32_t value = 0; value < GRIDBEAT_VALUES; ++value)
        if (places[value].maker == maker && places[value].given != NOT_GIVEN)
            memcpy(values[value], batch + places[value].given, gridbeat_model.values[value].bytes);
}

/* This program has no code for host layers. Their results come with the samples; put your own code here. */
static int replay_host_layers(void *context, uint32_t segment, void *const all[]) {
    (void)context, (void)all;
    give((int32_t)segment);
    return 0;
}

int main(void) {
    struct gridbeat_npu npu = {
        .platform = start_platform(TIMEOUT),
        .memory = memory,
        .memory_bytes = sizeof memory,
        .bus_address = (uintptr_t)memory,
        .host = replay_host_layers,
    };
    enum gridbeat_status status = gridbeat_npu_load(&npu, &gridbeat_model);
    if (status != GRIDBEAT_OK) return finish(status);
    for (uint32_t value = 0; value < GRIDBEAT_VALUES; ++value) values[value] = arrays + places[value].array;
    batch = (const uint8_t *)samples;
    for (uint32_t run = 0; run < RUNS; ++run, batch += BATCH_BYTES) {
        give(-1);
        const uint64_t start = uptime();
        if ((status = gridbeat_npu_run(&npu, values)) != GRIDBEAT_OK) break;
        const uint64_t took = uptime() - start;
        for (uint32_t value = 0; value < GRIDBEAT_VALUES; ++value)
            if (places[value].maker >= 0 && gridbeat_model.segments[places[value].maker].image)
                print_bytes(values[value], gridbeat_model.values[value].bytes);
        print_cycles(npu.cycles, took);
    }
    return finish(status);
}
