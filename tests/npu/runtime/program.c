/* Loads the model and runs it twice on the files value_N, which it rewrites. It prints each status. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gridbeat_npu_model.h"

/* The tests' one host layer sums value 2 into value 3. */
static int running_sum(void *context, uint32_t segment, void *const values[]) {
    const float *x = values[2];
    float *y = values[3], sum = 0;
    (void)context;
    for (size_t at = 0; at < gridbeat_model.values[2].bytes / sizeof *x; ++at) y[at] = sum += x[at];
    return segment != 1;
}

static uint32_t read_nothing(void *context, uint32_t offset) {
    (void)context, (void)offset;
    return 0;
}

static void transfer(void *const values[], const char *mode) {
    for (unsigned value = 0; value < GRIDBEAT_VALUES; ++value) {
        char name[32];
        FILE *file;
        sprintf(name, "value_%u", value);
        if (!(file = fopen(name, mode))) continue;
        if (*mode == 'w') fwrite(values[value], 1, gridbeat_model.values[value].bytes, file);
        else if (!fread(values[value], gridbeat_model.values[value].bytes, 1, file)) abort();
        fclose(file);
    }
}

void program(struct gridbeat_platform *platform, void *memory, size_t bytes, uint32_t address, const char *twist) {
    struct gridbeat_npu npu = {.platform = *platform, .memory = memory, .memory_bytes = bytes, .bus_address = address};
    void *values[GRIDBEAT_VALUES];
    for (unsigned value = 0; value < GRIDBEAT_VALUES; ++value) values[value] = calloc(gridbeat_model.values[value].bytes, 1);
    transfer(values, "rb");
    npu.platform.timeout = strstr(twist, "hasty") ? 10 : 10000000;
    if (!strstr(twist, "no host")) npu.host = running_sum;
    if (strstr(twist, "polling")) npu.platform.sleep = NULL, npu.platform.now = NULL;
    if (strstr(twist, "small")) npu.memory_bytes = GRIDBEAT_MEMORY_BYTES - 1;
    if (strstr(twist, "crooked")) npu.bus_address += 64;
    if (strstr(twist, "absent")) npu.platform.read = read_nothing;
    printf("%d", gridbeat_npu_load(&npu, &gridbeat_model));
    printf(" %d", gridbeat_npu_run(&npu, values));
    printf(" %d", gridbeat_npu_run(&npu, values));
    transfer(values, "wb");
}
