// Gives the program in ./program.so the NPU's Verilog, and a cache that only the runtime's hooks keep in step.
// Arguments: the read beat that fails, or 0; then the program's own.
#include <dlfcn.h>

#include "dram.h"
#include "gridbeat_runtime.h"

constexpr uint32_t BUS_ADDRESS = 0x7fff'f000;
std::vector<uint8_t> memory(1 << 20, 0x5a), cache(memory);
Dram dram(memory, BUS_ADDRESS, 8, 1);
Bench* bench;

template <typename Condition>
void step_until(Condition reached) {
    for (bool last = false; !last; bench->tick()) {
        dram.drive(bench->top, bench->cycle);
        bench->settle();
        dram.observe(bench->top, bench->cycle);
        last = reached(bench->top);
        if (bench->top.done) dram.plan_error(0, 0);
    }
}

int main(int, char** argv) {
    const auto owned = std::make_unique<Bench>("");
    bench = owned.get();
    bench->top.s_axil_rready = bench->top.s_axil_bready = 1;
    bench->reset();
    dram.plan_error(std::stoi(argv[1]), 0);
    gridbeat_platform platform{};
    platform.read = [](void*, uint32_t offset) {
        uint32_t value;
        bench->top.s_axil_araddr = offset, bench->top.s_axil_arvalid = 1;
        step_until([](Vtop& top) { return top.s_axil_arready; });
        bench->top.s_axil_arvalid = 0;
        step_until([&](Vtop& top) { return value = top.s_axil_rdata, top.s_axil_rvalid; });
        return value;
    };
    platform.write = [](void*, uint32_t offset, uint32_t value) {
        Vtop& top = bench->top;
        top.s_axil_awaddr = offset, top.s_axil_wdata = value, top.s_axil_wstrb = 15;
        top.s_axil_awvalid = top.s_axil_wvalid = 1;
        step_until([](Vtop& top) { return top.s_axil_awready && top.s_axil_wready; });
        top.s_axil_awvalid = top.s_axil_wvalid = 0;
        step_until([](Vtop& top) { return top.s_axil_bvalid; });
    };
    platform.now = [](void*) { return uint32_t(bench->cycle - 100); };  // it wraps early in the first run
    platform.sleep = [](void*, uint32_t ticks) { step_until([&](Vtop& top) { return top.done || !ticks--; }); };
    platform.flush = [](void*, void* start, size_t bytes) {
        std::memcpy(&memory[static_cast<uint8_t*>(start) - cache.data()], start, bytes);
    };
    platform.invalidate = [](void*, void* start, size_t bytes) {
        std::memcpy(start, &memory[static_cast<uint8_t*>(start) - cache.data()], bytes);
    };
    void* library = dlopen("./program.so", RTLD_NOW);
    if (!library) fail("%s", dlerror());
    using Program = void(gridbeat_platform*, void*, size_t, uint32_t, const char*);
    reinterpret_cast<Program*>(dlsym(library, "program"))(&platform, cache.data(), cache.size(), BUS_ADDRESS, argv[2]);
}
