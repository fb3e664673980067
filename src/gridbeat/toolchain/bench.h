// The clock, reset, waveform file and port log of a Verilator harness.
#pragma once

#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "Vtop.h"
#include "verilated.h"
#if VM_TRACE
#include "verilated_vcd_c.h"
#endif

[[noreturn]] inline void fail(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    std::vfprintf(stderr, format, arguments);
    va_end(arguments);
    std::fputc('\n', stderr);
    Verilated::runFlushCallbacks();  // the waveform up to a failure is the one worth keeping
    std::exit(1);
}

class Bench {
  public:
    Vtop top;
    uint64_t cycle = 0;

    // An empty path writes no waveform.
    explicit Bench(const std::string& vcd_path) {
        if (const char* folder = std::getenv("GRIDBEAT_PORT_LOGS")) open_log(folder);
#if VM_TRACE
        if (vcd_path.empty()) return;
        Verilated::traceEverOn(true);
        top.trace(&vcd, 99);
        vcd.open(vcd_path.c_str());
        if (!vcd.isOpen()) fail("%s: cannot write the waveform there", vcd_path.c_str());
#endif
    }

    ~Bench() { top.final(); }

    // Call before anything else.
    void reset() {
        top.rst = 1;
        tick();
        top.rst = 0;
        tick();  // the design sees the reset a cycle late
    }

    // Call after setting inputs, before reading outputs that depend on them.
    void settle() {
        top.clk = 0;
        top.eval();
    }

    // The rising edge.
    void tick() {
        if (top.clk || cycle == 0) settle();
        dump(2 * cycle);
        if (log.is_open()) log_ports();
        late_reset = top.rst;
        top.clk = 1;
        top.eval();
        dump(2 * cycle + 1);
        ++cycle;
    }

  private:
    std::ofstream log;       // port_logs.py has its form
    uint8_t late_reset = 1;  // what the design sees

    void open_log(const std::filesystem::path& folder) {
        const auto earlier = std::distance(std::filesystem::directory_iterator(folder), {});
        log.open(folder / std::to_string(earlier), std::ios::binary);
#define PORT(name, bits, value) log << name << ':' << bits << ':' << sizeof value << ' ';
#include "bench_ports.h"
#undef PORT
        log << '\n';
    }

    void log_ports() {
        settle();
#define PORT(name, bits, value) log.write(reinterpret_cast<const char*>(&value), sizeof value);
#include "bench_ports.h"
#undef PORT
        if (!log) fail("cannot write the log of the ports; free some space in the temporary folder");
    }

#if VM_TRACE
    VerilatedVcdC vcd;
    void dump(uint64_t time) {
        if (vcd.isOpen()) vcd.dump(time);
    }
#else
    void dump(uint64_t) {}
#endif
};
