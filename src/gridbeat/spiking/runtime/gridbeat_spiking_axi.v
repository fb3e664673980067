// gridbeat_spiking behind AXI4-Lite, for its tables, and two AXI4-Stream ports, whose tuser is a command's or reply's kind.
module gridbeat_spiking_axi (
    input clk, rst,
    input [7:0] s_axil_awaddr, input [2:0] s_axil_awprot, input s_axil_awvalid, output s_axil_awready,
    input [31:0] s_axil_wdata, input [3:0] s_axil_wstrb, input s_axil_wvalid, output s_axil_wready,
    output [1:0] s_axil_bresp, output reg s_axil_bvalid, input s_axil_bready,
    input [7:0] s_axil_araddr, input [2:0] s_axil_arprot, input s_axil_arvalid, output s_axil_arready,
    output reg [31:0] s_axil_rdata, output [1:0] s_axil_rresp, output reg s_axil_rvalid, input s_axil_rready,
    input [31:0] s_axis_tdata, input [1:0] s_axis_tuser, input s_axis_tvalid, output s_axis_tready,
    output [31:0] m_axis_tdata, output [1:0] m_axis_tuser, output m_axis_tvalid, input m_axis_tready
);
  // Byte offsets over 4, as in gridbeat_spiking_runtime.c.
  localparam [5:0] TABLE = 0, INDEX = 1, WORD_HIGH = 2, WORD_LOW = 3, CYCLES_LOW = 4, CYCLES_HIGH = 5;

  reg taking, loading;
  reg [31:0] target, index, word_high, word_low;
  reg [63:0] cycles;
  wire [31:0] mask = { {8{s_axil_wstrb[3]}}, {8{s_axil_wstrb[2]}}, {8{s_axil_wstrb[1]}}, {8{s_axil_wstrb[0]}} };
  wire [31:0] written = s_axil_wdata & mask;
  wire waiting = s_axis_tready && !s_axis_tvalid || m_axis_tvalid && !m_axis_tready;

  assign {s_axil_awready, s_axil_wready, s_axil_arready} = {taking, taking, !s_axil_rvalid};
  assign {s_axil_bresp, s_axil_rresp} = 0;

  always @(posedge clk) begin
    taking <= s_axil_awvalid && s_axil_wvalid && !taking && !s_axil_bvalid;
    s_axil_bvalid <= taking || s_axil_bvalid && !s_axil_bready;
    loading <= taking && s_axil_awaddr[7:2] == WORD_LOW;
    if (loading) index <= index + 1;
    if (!waiting) cycles <= cycles + 1;
    if (taking)
      case (s_axil_awaddr[7:2])
        TABLE: target <= written | target & ~mask;
        INDEX: index <= written | index & ~mask;
        WORD_HIGH: word_high <= written | word_high & ~mask;
        WORD_LOW: word_low <= written | word_low & ~mask;
        CYCLES_LOW: cycles <= 0;
        default: ;
      endcase

    s_axil_rvalid <= s_axil_rvalid ? !s_axil_rready : s_axil_arvalid;
    if (!s_axil_rvalid)
      case (s_axil_araddr[7:2])
        TABLE: s_axil_rdata <= target;
        INDEX: s_axil_rdata <= index;
        CYCLES_LOW: s_axil_rdata <= cycles[31:0];
        CYCLES_HIGH: s_axil_rdata <= cycles[63:32];
        default: s_axil_rdata <= 0;
      endcase

    if (rst) {taking, loading, s_axil_bvalid, s_axil_rvalid, target, index, word_high, word_low, cycles} <= 0;
  end

  gridbeat_spiking chip (
      .clk(clk), .rst(rst), .probe(),
      .load_valid(loading), .load_unit(target[31:16]), .load_table(target[3:0]), .load_index(index),
      .load_word({word_high, word_low}),
      .in_valid(s_axis_tvalid), .in_ready(s_axis_tready), .in_kind(s_axis_tuser), .in_data(s_axis_tdata),
      .out_valid(m_axis_tvalid), .out_ready(m_axis_tready), .out_kind(m_axis_tuser), .out_data(m_axis_tdata)
  );
endmodule
