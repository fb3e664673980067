/* Runs a network on gridbeat_spiking_axi. gridbeat_spiking_network.h declares the network and lists its ends. */
#ifndef GRIDBEAT_SPIKING_RUNTIME_H
#define GRIDBEAT_SPIKING_RUNTIME_H

#include "gridbeat_runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Code 0 is one spike of that input. Any other stands for code / 2^fraction_bits. */
#define GRIDBEAT_EVENT(input, code) ((uint32_t)(input) | (uint32_t)(uint8_t)(code) << 24)

struct gridbeat_table {
    uint32_t target, count, halves; /* a word is one or two halves of 32 bits, the high one first */
};

/* Output neurons with consecutive addresses, and the place of the first in a step's `spikes`. */
struct gridbeat_neurons {
    uint32_t address, count, place;
};

struct gridbeat_spiking_network {
    uint32_t table_count, input_count, run_count, spike_count, voltage_count;
    const struct gridbeat_table *tables;
    const uint32_t *halves;
    const uint8_t *heard; /* a bit for each input that has a synapse */
    const struct gridbeat_neurons *runs;
};

/* Start from zeros, and set the fields down to `receive`. The interrupt is that a reply is waiting. */
struct gridbeat_spiking {
    struct gridbeat_platform platform;
    /* The two streams. Neither waits: each returns 1 if it moved an item, and else 0. */
    int (*send)(void *context, uint32_t kind, uint32_t data);
    int (*receive)(void *context, uint32_t *kind, uint32_t *data);

    const struct gridbeat_spiking_network *network;
    int started;
};

/* Writes the network's tables. After a timeout, reset the chip and its streams and load it again. */
enum gridbeat_status gridbeat_spiking_load(struct gridbeat_spiking *chip, const struct gridbeat_spiking_network *network);

/* Clears every neuron for a new sample. `fraction_bits` is at most 15, and 0 will do for a sample of spikes. */
enum gridbeat_status gridbeat_spiking_start(struct gridbeat_spiking *chip, uint32_t fraction_bits);

/* One time step. It writes GRIDBEAT_SPIKES counts of spikes and GRIDBEAT_VOLTAGES voltages. */
enum gridbeat_status gridbeat_spiking_step(struct gridbeat_spiking *chip, const uint32_t *events, size_t event_count,
                                           uint8_t *spikes, int32_t *voltages);

/* Between steps: the cycles since the sample's start in which the chip was not waiting for a stream. */
uint64_t gridbeat_spiking_cycles(const struct gridbeat_spiking *chip);

#ifdef __cplusplus
}
#endif
#endif
