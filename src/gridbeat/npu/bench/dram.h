// An AXI4 memory with the chip file's timing, or with random stalls. It checks the master against the protocol.
#pragma once

#include <array>
#include <cstring>
#include <deque>
#include <memory>
#include <optional>
#include <random>
#include <stdexcept>
#include <vector>

#include "bench.h"

constexpr uint8_t SLVERR = 2;

struct Fault : std::runtime_error {
    using runtime_error::runtime_error;
};

// The bytes of a port of any width, lowest first.
template <typename Port>
uint8_t* bytes_of(Port& port) {
    return reinterpret_cast<uint8_t*>(std::addressof(port));
}

// Says when a channel is willing. Calm stretches, choppy ones and long pauses follow each other.
class Stalls {
  public:
    Stalls(unsigned seed, unsigned channel) : enabled(seed != 0), random(seed * 8 + channel) {}

    bool willing() {
        if (!enabled) return true;
        if (cycles_left-- == 0) {
            cycles_left = random() % 200;
            eighths = std::array<unsigned, 6>{8, 8, 7, 4, 1, 0}[random() % 6];
        }
        return random() % 8 < eighths;
    }

  private:
    bool enabled;
    std::mt19937 random;
    unsigned cycles_left = 0, eighths = 8;
};

// Once a channel is valid, it must stay so, with the same payload, until it is taken.
template <typename Payload>
class Offer {
  public:
    explicit Offer(const char* name) : name(name) {}

    bool is_new(bool valid) const { return valid && !waiting; }

    bool taken(bool valid, bool ready, const Payload& payload) {
        if (waiting && !(valid && payload == held)) throw Fault(name + " changed before it was taken");
        waiting = valid && !ready;
        if (waiting) held = payload;
        return valid && ready;
    }

  private:
    std::string name;
    bool waiting = false;
    Payload held{};
};

class Dram {
  public:
    Dram(std::vector<uint8_t>& bytes, uint64_t base, uint64_t latency, unsigned seed)
        : bytes(bytes), base(base), latency(latency), ar(seed, 0), r(seed, 1), aw(seed, 2), w(seed, 3), b(seed, 4) {}

    bool idle() const { return reads.empty() && writes.empty() && beats.empty() && responses.empty(); }

    // The read beat or the write response, counted from 1, that will be SLVERR. From then on the master must stop.
    void plan_error(int64_t read, int64_t write) {
        reads_to_error = read;
        writes_to_error = write;
        failed_in.reset();
        late_writes = 0;
    }

    // Sets the memory's outputs for this cycle.
    void drive(Vtop& top, uint64_t cycle) {
        top.m_axi_arready = ar.willing();
        top.m_axi_awready = aw.willing();
        top.m_axi_wready = w.willing();
        const bool r_willing = r.willing(), b_willing = b.willing();
        top.m_axi_rvalid = r_offered = r_offered || (r_willing && !reads.empty() && reads.front().due <= cycle);
        top.m_axi_rlast = r_offered && reads.front().beats == 1;
        if (r_offered) {
            std::memcpy(bytes_of(top.m_axi_rdata), &bytes[reads.front().offset], BEAT_BYTES);
        } else {
            std::memset(bytes_of(top.m_axi_rdata), 0xa5, BEAT_BYTES);
        }
        top.m_axi_bvalid = b_offered = b_offered || (b_willing && !responses.empty() && responses.front().due <= cycle);
        top.m_axi_rresp = reads_to_error == 1 ? SLVERR : 0;
        top.m_axi_bresp = writes_to_error == 1 ? SLVERR : 0;
    }

    // Makes the transfers of the coming edge.
    void observe(Vtop& top, uint64_t cycle) {
        if (failed_in) require_stopping(top, cycle);
        const Request read{top.m_axi_araddr, top.m_axi_arlen, top.m_axi_arsize, top.m_axi_arburst};
        const Request write{top.m_axi_awaddr, top.m_axi_awlen, top.m_axi_awsize, top.m_axi_awburst};
        if (read_offer.taken(top.m_axi_arvalid, top.m_axi_arready, read)) reads.push_back(burst(read, cycle));
        if (write_offer.taken(top.m_axi_awvalid, top.m_axi_awready, write)) writes.push_back(burst(write, cycle));
        const Beat beat = top.m_axi_wvalid ? beat_of(top) : Beat{};
        if (beat_offer.taken(top.m_axi_wvalid, top.m_axi_wready, beat)) beats.push_back(beat);
        while (!writes.empty() && beats.size() >= writes.front().beats) complete_write(cycle);

        if (r_offered && top.m_axi_rready) {
            r_offered = false;
            if (--reads_to_error == 0) failed_in = cycle;
            reads.front().offset += BEAT_BYTES;
            if (--reads.front().beats == 0) reads.pop_front();
        }
        if (b_offered && top.m_axi_bready) {
            b_offered = false;
            if (--writes_to_error == 0) failed_in = cycle;
            commit(responses.front());
            responses.pop_front();
        }
    }

  private:
    static constexpr unsigned WAITING_WRITES = 4;
    using Request = std::array<uint64_t, 4>;  // address, length, size, kind
    struct Burst {
        uint64_t offset, beats, due;
    };
    struct Beat {
        uint8_t data[BEAT_BYTES], strobes[(BEAT_BYTES + 7) / 8], last;
        bool operator==(const Beat& other) const { return std::memcmp(this, &other, sizeof other) == 0; }
    };
    struct Response {
        uint64_t offset, due;
        std::vector<Beat> beats;
    };

    std::vector<uint8_t>& bytes;
    const uint64_t base, latency;
    Stalls ar, r, aw, w, b;
    Offer<Request> read_offer{"a read address"}, write_offer{"a write address"};
    Offer<Beat> beat_offer{"a write beat"};
    std::deque<Burst> reads, writes;
    std::deque<Beat> beats;
    std::deque<Response> responses;
    bool r_offered = false, b_offered = false;
    int64_t reads_to_error = 0, writes_to_error = 0;
    std::optional<uint64_t> failed_in;
    unsigned late_writes = 0;

    // A read that was decided on in the cycle of the error may still be offered in the next. A write comes a cycle
    // later, and behind the few that wait in the master, whose data may have gone ahead.
    void require_stopping(Vtop& top, uint64_t cycle) {
        const bool reads_late = read_offer.is_new(top.m_axi_arvalid) && cycle > *failed_in + 1;
        if (write_offer.is_new(top.m_axi_awvalid) && cycle > *failed_in) ++late_writes;
        if (reads_late || late_writes > WAITING_WRITES) throw Fault("it began a burst after an error");
        if (!beat_offer.is_new(top.m_axi_wvalid)) return;
        for (const uint8_t strobes : beat_of(top).strobes) {
            if (strobes) throw Fault("it wrote after an error");
        }
    }

    static Beat beat_of(Vtop& top) {
        Beat beat{};
        std::memcpy(beat.data, bytes_of(top.m_axi_wdata), sizeof beat.data);
        std::memcpy(beat.strobes, bytes_of(top.m_axi_wstrb), sizeof beat.strobes);
        beat.last = top.m_axi_wlast;
        return beat;
    }

    Burst burst(const Request& request, uint64_t cycle) const {
        const uint64_t address = request[0], count = request[1] + 1, size = count * BEAT_BYTES;
        const auto refuse = [&](const char* why) { throw Fault("the burst at " + std::to_string(address) + why); };
        if (1u << request[2] != BEAT_BYTES || request[3] != 1) refuse(" is not a full-width incrementing one");
        if (address % BEAT_BYTES) refuse(" is not aligned");
        if (address % 4096 + size > 4096) refuse(" crosses a 4 KiB boundary");
        if (address < base || address - base + size > bytes.size()) refuse(" is outside the program's DRAM");
        return {address - base, count, cycle + latency};
    }

    void complete_write(uint64_t cycle) {
        const Burst write = writes.front();
        writes.pop_front();
        for (uint64_t index = 0; index < write.beats; ++index) {
            if (beats[index].last != (index + 1 == write.beats)) throw Fault("wlast is not on a burst's last beat");
        }
        responses.push_back({write.offset, cycle + latency, {beats.begin(), beats.begin() + write.beats}});
        beats.erase(beats.begin(), beats.begin() + write.beats);
    }

    // As late as the protocol allows, so that a master which reads too early gets old data.
    void commit(const Response& response) {
        uint8_t* target = &bytes[response.offset];
        for (const Beat& beat : response.beats) {
            for (unsigned byte = 0; byte < BEAT_BYTES; ++byte, ++target) {
                if (beat.strobes[byte / 8] >> byte % 8 & 1) *target = beat.data[byte];
            }
        }
    }
};
