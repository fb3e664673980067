// Gives the system a clock and a reset, and prints what its serial port sends, up to the line "end".
// Argument: the cycles that the port may stay silent. The ROM's file is in the working folder.
#include <memory>

#include "bench.h"

int main(int, char** argv) {
    const uint64_t patience = std::stoull(argv[1]);
    const auto bench = std::make_unique<Bench>("");
    bench->top.serial_source_ready = 1;
    bench->reset();
    std::string line;
    for (uint64_t last_heard = 0; bench->cycle - last_heard < patience; bench->tick()) {
        if (!bench->top.serial_source_valid) continue;
        last_heard = bench->cycle;
        line += char(bench->top.serial_source_data);
        if (line.back() != '\n') continue;
        std::fputs(line.c_str(), stdout);
        if (line == "end\r\n") return 0;
        line.clear();
    }
    fail("the system's program printed nothing for %s cycles", argv[1]);
}
