// Loads the spiking chip's tables, plays samples into it, and writes down what it does. driver.py has the files' forms.
// usage: harness LOADS COMMANDS RESULTS VCD PATIENCE PAUSE_PERCENT
#include <algorithm>
#include <array>
#include <fstream>
#include <memory>
#include <random>
#include <vector>

#include "bench.h"

struct Load {
    uint16_t unit, table;
    uint32_t index;
    uint64_t word;
};

struct Command {
    uint32_t kind, data;
};

// Replies keep their own kinds.
struct Record {
    int64_t kind, first, second;
};

#define FIELD(word, name) ((word) >> PROBE_##name##_AT & ((1u << PROBE_##name##_BITS) - 1))

template <typename Item> std::vector<Item> read_all(const char* path) {
    std::ifstream file(path, std::ios::binary | std::ios::ate);
    if (!file) fail("%s: cannot read it", path);
    std::vector<Item> items(file.tellg() / sizeof(Item));
    file.seekg(0).read(reinterpret_cast<char*>(items.data()), items.size() * sizeof(Item));
    return items;
}

class Player {
  public:
    Player(Bench& bench, const char* results, uint64_t patience, unsigned pause_percent)
        : bench(bench), results(results, std::ios::binary), patience(patience), pause_percent(pause_percent) {}

    // Returns false if the chip stopped making progress.
    bool play(const Command* next, const Command* end) {
        auto& top = bench.top;
        const int64_t steps = std::count_if(next, end, [](Command c) { return c.kind == COMMAND_STEP; });
        const uint64_t start = bench.cycle;
        uint64_t step_start = start;
        counters.assign(UNITS, {});
        for (step = 0; step < steps && bench.cycle - step_start < patience;) {
            top.in_valid = next != end && (top.in_valid || !pause());
            if (next != end) top.in_kind = next->kind, top.in_data = next->data;
            top.out_ready = !pause();
            bench.settle();
            watch();
            const bool sent = top.in_valid && top.in_ready;
            if (top.out_valid && top.out_ready) {
                const bool done = top.out_kind == REPLY_DONE;
                write(top.out_kind, step, done ? bench.cycle + 1 - start : int64_t(int32_t(top.out_data)));
                if (done) ++step, step_start = bench.cycle;
            }
            bench.tick();
            if (sent) ++next, top.in_valid = 0;
        }
        for (int unit = 0; unit < UNITS; ++unit)
            for (int64_t value : counters[unit]) write(RECORD_COUNTER, unit, value);
        write(RECORD_END, 0, 0);
        return step == steps;
    }

  private:
    Bench& bench;
    std::ofstream results;
    const uint64_t patience;
    const unsigned pause_percent;
    std::minstd_rand random;
    int64_t step = 0;
    std::vector<std::array<int64_t, 5>> counters;  // in the order of trace.COUNTERS

    bool pause() { return pause_percent && random() % 100 < pause_percent; }

    void write(int64_t kind, int64_t first, int64_t second) {
        const Record record{kind, first, second};
        results.write(reinterpret_cast<const char*>(&record), sizeof record);
    }

    void watch() {
        for (int unit = 0; unit < UNITS; ++unit) {
            const uint64_t word = uint64_t(bench.top.probe[2 * unit + 1]) << 32 | bench.top.probe[2 * unit];
            if (FIELD(word, FIRED)) write(RECORD_FIRED, step, int64_t(unit) << 32 | FIELD(word, SLOT));
            auto& count = counters[unit];
            count[0] += FIELD(word, RECEIVED);
            count[1] += FIELD(word, DELIVERED);
            count[2] += FIELD(word, STALLED);
            count[3] = std::max<int64_t>(count[3], FIELD(word, INPUT_LEVEL));
            count[4] = std::max<int64_t>(count[4], FIELD(word, OUTPUT_LEVEL));
        }
    }
};

int main(int count, char** arguments) {
    if (count != 7) fail("usage: harness LOADS COMMANDS RESULTS VCD PATIENCE PAUSE_PERCENT");
    auto bench = std::make_unique<Bench>(arguments[4]);
    auto& top = bench->top;
    bench->reset();
    top.load_valid = 1;
    for (const Load& load : read_all<Load>(arguments[1])) {
        top.load_unit = load.unit, top.load_table = load.table, top.load_index = load.index, top.load_word = load.word;
        bench->tick();
    }
    top.load_valid = 0;

    const auto commands = read_all<Command>(arguments[2]);
    Player player(*bench, arguments[3], std::stoull(arguments[5]), std::stoul(arguments[6]));
    for (const Command *first = commands.data(), *last = first + commands.size(); first != last;) {
        const Command* end = std::find_if(first + 1, last, [](Command c) {
            return c.kind == COMMAND_START || c.kind == COMMAND_START_FRACTIONAL;
        });
        if (!player.play(first, end)) break;
        first = end;
    }
}
