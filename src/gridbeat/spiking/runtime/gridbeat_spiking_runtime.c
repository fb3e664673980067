#include "gridbeat_spiking_runtime.h"

enum { TABLE = 0x00, INDEX = 0x04, WORD_HIGH = 0x08, WORD_LOW = 0x0c, CYCLES_LOW = 0x10, CYCLES_HIGH = 0x14 };
enum { COMMAND_EVENT = 1, COMMAND_STEP = 2, COMMAND_START = 3 };
enum { REPLY_SPIKE, REPLY_VOLTAGE, REPLY_DONE };

#define MOST_FRACTION_BITS 15u
#define INPUT_OF(event) ((event) & 0xffffffu)

/* The chip is then in the middle of a step, so nothing more may be sent. */
static enum gridbeat_status timed_out(struct gridbeat_spiking *chip) {
    chip->network = NULL;
    return GRIDBEAT_TIMEOUT;
}

static enum gridbeat_status send_command(struct gridbeat_spiking *chip, uint32_t kind, uint32_t data) {
    struct gridbeat_wait wait = {0, 0, 0};
    while (!chip->send(chip->platform.context, kind, data))
        if (!gridbeat_keep_waiting(&chip->platform, &wait, 0)) return timed_out(chip);
    return GRIDBEAT_OK;
}

static void count_spike(const struct gridbeat_spiking_network *network, uint32_t address, uint8_t *spikes) {
    for (const struct gridbeat_neurons *run = network->runs; run < network->runs + network->run_count; ++run)
        if (address - run->address < run->count) ++spikes[run->place + address - run->address];
}

static enum gridbeat_status take_replies(struct gridbeat_spiking *chip, uint8_t *spikes, int32_t *voltages) {
    const struct gridbeat_spiking_network *network = chip->network;
    struct gridbeat_wait wait = {0, 0, 0};
    uint32_t kind, data, read_out = 0;
    for (uint32_t place = 0; place < network->spike_count; ++place) spikes[place] = 0;
    for (;;) {
        while (!chip->receive(chip->platform.context, &kind, &data))
            if (!gridbeat_keep_waiting(&chip->platform, &wait, 1)) return timed_out(chip);
        if (kind == REPLY_DONE) return GRIDBEAT_OK;
        if (kind == REPLY_SPIKE) count_spike(network, data, spikes);
        else if (read_out < network->voltage_count) voltages[read_out++] = (int32_t)data;
    }
}

enum gridbeat_status gridbeat_spiking_load(struct gridbeat_spiking *chip, const struct gridbeat_spiking_network *network) {
    const struct gridbeat_platform *p;
    const uint32_t *half;
    if (!chip || !network || !chip->send || !chip->receive || !gridbeat_has_registers(p = &chip->platform))
        return GRIDBEAT_BAD_ARGUMENT;
    chip->network = NULL;
    chip->started = 0;
    half = network->halves;
    for (const struct gridbeat_table *table = network->tables; table < network->tables + network->table_count; ++table) {
        gridbeat_write(p, TABLE, table->target);
        gridbeat_write(p, INDEX, 0);
        gridbeat_write(p, WORD_HIGH, 0);
        for (uint32_t word = 0; word < table->count; ++word) {
            if (table->halves == 2) gridbeat_write(p, WORD_HIGH, *half++);
            gridbeat_write(p, WORD_LOW, *half++);
        }
        if (gridbeat_read(p, INDEX) != table->count) return GRIDBEAT_NO_CHIP;
    }
    chip->network = network;
    return GRIDBEAT_OK;
}

enum gridbeat_status gridbeat_spiking_start(struct gridbeat_spiking *chip, uint32_t fraction_bits) {
    if (!chip || !chip->network || fraction_bits > MOST_FRACTION_BITS) return GRIDBEAT_BAD_ARGUMENT;
    chip->started = 1;
    gridbeat_write(&chip->platform, CYCLES_LOW, 0);
    return send_command(chip, COMMAND_START, fraction_bits);
}

enum gridbeat_status gridbeat_spiking_step(struct gridbeat_spiking *chip, const uint32_t *events, size_t event_count,
                                           uint8_t *spikes, int32_t *voltages) {
    const struct gridbeat_spiking_network *network;
    if (!chip || !(network = chip->network) || !chip->started || (event_count && !events) ||
        (network->spike_count && !spikes) || (network->voltage_count && !voltages))
        return GRIDBEAT_BAD_ARGUMENT;
    for (size_t at = 0; at < event_count; ++at)
        if (INPUT_OF(events[at]) >= network->input_count) return GRIDBEAT_BAD_ARGUMENT;
    for (size_t at = 0; at < event_count; ++at) {
        const uint32_t input = INPUT_OF(events[at]);
        if (network->heard[input / 8] >> input % 8 & 1 && send_command(chip, COMMAND_EVENT, events[at]) != GRIDBEAT_OK)
            return GRIDBEAT_TIMEOUT;
    }
    if (send_command(chip, COMMAND_STEP, 0) != GRIDBEAT_OK) return GRIDBEAT_TIMEOUT;
    return take_replies(chip, spikes, voltages);
}

uint64_t gridbeat_spiking_cycles(const struct gridbeat_spiking *chip) {
    return (uint64_t)gridbeat_read(&chip->platform, CYCLES_HIGH) << 32 | gridbeat_read(&chip->platform, CYCLES_LOW);
}
