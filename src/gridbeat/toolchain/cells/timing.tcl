# Writes the longest path to each list of `ends`, in picoseconds, and each cell's output transition, in seconds.
proc measure {} {
    read_liberty cells.lib
    read_verilog netlist.v
    link_design netlist
    foreach each [get_ports *] { set port([get_name $each]) $each }
    set file [open constraints.tcl]
    eval [read $file]

    foreach {block pins} [array get ends] {
        set result [open result a]
        puts $result "Block: $block"
        close $result
        report_checks -path_delay max -to $pins -digits 1 -no_line_splits >> result
    }
    set result [open result a]
    foreach instance [get_cells *] {
        set pins [$instance pin_iterator]
        while {[$pins has_next]} {
            set pin [$pins next]
            if {![$pin is_driver]} continue
            set vertex [lindex [$pin vertices] 0]
            puts $result "transition [get_full_name $instance] [$vertex slew rise max] [$vertex slew fall max]"
        }
        $pins finish
    }
    close $result
    close [open finished w]
}

if {[catch measure message]} { puts "Error: $message" }
exit
