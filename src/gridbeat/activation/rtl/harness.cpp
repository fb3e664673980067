// Streams a file of operands through gridbeat_activation, and prints the cycles taken.
// Arguments: OPERANDS RESULTS STALL_SEED
#include <fstream>
#include <random>

#include "bench.h"

struct Operands {
    uint64_t mode, x, maximum, alpha, numerator, total;
};

constexpr uint64_t PATIENCE = 1000;

int main(int, char** argv) {
    std::ifstream operands(argv[1], std::ios::binary);
    std::ofstream results(argv[2], std::ios::binary);
    const unsigned seed = std::stoul(argv[3]);
    std::mt19937 random(seed);
    const auto willing = [&] { return seed == 0 || random() % 3 != 0; };

    Bench bench("");
    Vtop& top = bench.top;
    bench.reset();
    const uint64_t start = bench.cycle;
    uint64_t in_flight = 0, last_result = start;
    while (in_flight || top.in_valid || operands.peek() != EOF) {
        Operands next;
        if (!top.in_valid && willing() && operands.read(reinterpret_cast<char*>(&next), sizeof next)) {
            top.in_mode = next.mode;
            top.in_x = next.x;
            top.in_maximum = next.maximum;
            top.in_alpha = next.alpha;
            top.in_numerator = next.numerator;
            top.in_total = next.total;
            top.in_valid = 1;
        }
        top.out_ready = willing();
        bench.settle();
        if (top.out_valid && top.out_ready) {
            if (in_flight-- == 0) fail("a result came with no operands");
            const uint64_t result = top.out_result;
            results.write(reinterpret_cast<const char*>(&result), sizeof result);
            last_result = bench.cycle;
        }
        if (bench.cycle - last_result > PATIENCE) fail("the results stopped");
        const bool taken = top.in_valid && top.in_ready;
        bench.tick();
        in_flight += taken;
        if (taken) top.in_valid = 0;
    }
    std::printf("%llu\n", static_cast<unsigned long long>(bench.cycle - start));
}
