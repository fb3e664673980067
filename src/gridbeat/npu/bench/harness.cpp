// Gives gridbeat_npu a clock, a reset, a start and a DRAM, and records its trace ports.
// Arguments: DRAM_LATENCY CYCLE_LIMIT STALL_SEED RUNS RECORD_WRITES BAD_READ BAD_WRITE VCD
// Files in the working folder: dram (read, then rewritten), trace, writes and events. It prints a fault or the cycles.
#include <filesystem>
#include <fstream>

#include "dram.h"

constexpr uint32_t DRAM_ADDRESS = 0x7fff'f000;  // so that adding it carries through every bit
constexpr unsigned REGISTER_PATIENCE = 100;

class Host {
  public:
    Host(Bench& bench, Dram& dram, bool record_writes) : bench(bench), top(bench.top), dram(dram) {
        if (record_writes) writes.open("writes", std::ios::binary);
    }

    ~Host() { std::ofstream("events", std::ios::binary).write(reinterpret_cast<const char*>(events), sizeof events); }

    void run(uint64_t cycle_limit, uint32_t final_status) {
        write_register(REGISTER_DRAM_BASE, DRAM_ADDRESS);
        write_register(REGISTER_CONTROL, 1);
        if (read_register(REGISTER_STATUS) != STATUS_BUSY && !top.done) throw Fault("it did not start");
        step_until([&] { return top.done; }, cycle_limit, "it did not finish");
        if (!dram.idle()) throw Fault("it finished with a DRAM transfer open");
        if (read_register(REGISTER_STATUS) != final_status) throw Fault("its status register is wrong at the end");
    }

    uint32_t read_register(uint32_t offset) {
        uint32_t value = 0;
        top.s_axil_araddr = offset;
        top.s_axil_arvalid = 1;
        step_until([&] { return top.s_axil_arready; });
        top.s_axil_arvalid = 0;
        top.s_axil_rready = 1;
        step_until([&] { return value = top.s_axil_rdata, top.s_axil_rvalid; });
        top.s_axil_rready = 0;
        return value;
    }

  private:
    Bench& bench;
    Vtop& top;
    Dram& dram;
    std::ofstream trace{"trace", std::ios::binary}, writes;
    uint64_t events[TRACED_EVENTS] = {};
    uint32_t stores_finished = 0;

    void write_register(uint32_t offset, uint32_t value) {
        top.s_axil_awaddr = offset;
        top.s_axil_wdata = value;
        top.s_axil_wstrb = 0xf;
        top.s_axil_awvalid = top.s_axil_wvalid = 1;
        while (top.s_axil_awvalid || top.s_axil_wvalid) {
            bool address_taken = false, data_taken = false;
            step_until([&] {
                address_taken = top.s_axil_awvalid && top.s_axil_awready;
                data_taken = top.s_axil_wvalid && top.s_axil_wready;
                return address_taken || data_taken;
            });
            if (address_taken) top.s_axil_awvalid = 0;
            if (data_taken) top.s_axil_wvalid = 0;
        }
        top.s_axil_bready = 1;
        step_until([&] { return top.s_axil_bvalid; });
        top.s_axil_bready = 0;
    }

    // Runs up to and including the first cycle in which `reached` holds.
    template <typename Condition>
    void step_until(Condition reached, uint64_t limit = REGISTER_PATIENCE, const char* fault = "a register hung") {
        for (uint64_t waited = 0; waited < limit; ++waited) {
            dram.drive(top, bench.cycle);
            bench.settle();
            dram.observe(top, bench.cycle);
            record();
            const bool last = reached();
            bench.tick();
            if (last) return;
        }
        throw Fault(fault + (" within " + std::to_string(limit) + " cycles"));
    }

    void record() {
        if (top.trace_dispatch || top.trace_start || top.trace_finish) {
            const uint64_t ports[] = {top.trace_cycle, top.trace_dispatch, top.trace_instruction,
                                      top.trace_mark,  top.trace_start,    top.trace_finish};
            trace.write(reinterpret_cast<const char*>(ports), sizeof ports);
        }
        const uint32_t counts[] = {EVENT_PORTS};
        for (unsigned event = 0; event < TRACED_EVENTS; ++event) events[event] += counts[event];
        if (writes.is_open()) record_writes();
        stores_finished += top.trace_finish >> STORE_ENGINE & 1;
    }

    void record_writes() {
        const uint8_t* mask = bytes_of(top.trace_write_mask);
        for (unsigned processor = 0; processor < PROCESSORS; ++processor) {
            char enabled[WORD_BYTES], any = 0;
            for (unsigned byte = 0, bit = processor * WORD_BYTES; byte < WORD_BYTES; ++byte, ++bit) {
                any |= enabled[byte] = mask[bit / 8] >> bit % 8 & 1;
            }
            if (!any) continue;
            writes.write(reinterpret_cast<const char*>(&stores_finished), 4);
            writes.write(reinterpret_cast<const char*>(bytes_of(top.trace_write_address)) + 4 * processor, 4);
            writes.write(enabled, WORD_BYTES);
            writes.write(reinterpret_cast<const char*>(bytes_of(top.trace_write_data)) + WORD_BYTES * processor,
                         WORD_BYTES);
        }
    }
};

int main(int, char** argv) {
    const auto number = [&](int index) { return std::stoull(argv[index]); };
    std::vector<uint8_t> image(std::filesystem::file_size("dram")), bytes;
    std::ifstream("dram", std::ios::binary).read(reinterpret_cast<char*>(image.data()), image.size());

    const auto bench = std::make_unique<Bench>(argv[8]);
    Dram dram(bytes, DRAM_ADDRESS, number(1), number(3));
    bench->reset();
    try {
        if (number(6) || number(7)) {
            bytes = image;
            dram.plan_error(number(6), number(7));
            Host(*bench, dram, false).run(number(2), STATUS_DONE | STATUS_DRAM_ERROR);
            dram.plan_error(0, 0);
        }
        for (uint64_t run = 0; run < number(4); ++run) {
            bytes = image;
            Host host(*bench, dram, number(5));
            host.run(number(2), STATUS_DONE);
            const uint64_t low = host.read_register(REGISTER_CYCLES_LOW);
            const uint64_t cycles = uint64_t{host.read_register(REGISTER_CYCLES_HIGH)} << 32 | low;
            std::printf("cycles %llu\n", static_cast<unsigned long long>(cycles));
        }
    } catch (const Fault& fault) {
        std::printf("fault %s\n", fault.what());
    }
    std::ofstream("dram", std::ios::binary).write(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}
