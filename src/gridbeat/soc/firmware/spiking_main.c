/* Plays each sample into the spiking chip, and prints its counts of spikes and then its voltages, step by step. */
#include "gridbeat_spiking_network.h"
#include "platform.h"
#include "samples.h"

static uint8_t spikes[STEPS * GRIDBEAT_SPIKES + 1];
static int32_t voltages[STEPS * GRIDBEAT_VOLTAGES + 1];

static int send(void *context, uint32_t kind, uint32_t data) {
    (void)context;
    if (!STREAMS_ROOM) return 0;
    STREAMS_COMMAND_DATA = data;
    STREAMS_COMMAND_KIND = kind;
    return 1;
}

static int receive(void *context, uint32_t *kind, uint32_t *data) {
    const uint32_t reply = STREAMS_REPLY;
    (void)context;
    if (!(reply & 1)) return 0;
    *kind = reply >> 1;
    *data = STREAMS_REPLY_DATA;
    STREAMS_NEXT_REPLY = 1;
    return 1;
}

/* A sample is its fraction bits and then, for each step, a count and so many events. */
int main(void) {
    struct gridbeat_spiking chip = {.platform = start_platform(TIMEOUT), .send = send, .receive = receive};
    const uint32_t *next = samples;
    enum gridbeat_status status = gridbeat_spiking_load(&chip, &gridbeat_network);
    for (uint32_t run = 0; run < RUNS && status == GRIDBEAT_OK; ++run) {
        const uint64_t start = uptime();
        status = gridbeat_spiking_start(&chip, *next++);
        for (uint32_t step = 0; step < STEPS && status == GRIDBEAT_OK; ++step, next += 1 + *next)
            status = gridbeat_spiking_step(&chip, next + 1, *next, spikes + step * GRIDBEAT_SPIKES,
                                           voltages + step * GRIDBEAT_VOLTAGES);
        if (status != GRIDBEAT_OK) break;
        const uint64_t took = uptime() - start;
        print_bytes(spikes, STEPS * GRIDBEAT_SPIKES);
        print_bytes(voltages, STEPS * GRIDBEAT_VOLTAGES * sizeof *voltages);
        print_cycles(gridbeat_spiking_cycles(&chip), took);
    }
    return finish(status);
}
