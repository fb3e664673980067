/* Code and constants lie in the ROM, the stack in the small SRAM, and variables in the main memory. */
#include "gridbeat_soc.h"

SECTIONS {
    . = ROM_BASE;
    .text : { *(.text.start) *(.text*) *(.rodata*) *(.srodata*) *(.sdata2*) }
    . = MAIN_RAM_BASE;
    .bss (NOLOAD) : { *(SORT_BY_ALIGNMENT(.bss*)) *(.sbss*) *(COMMON) }
    .data : { *(.data*) *(.sdata*) }
    /DISCARD/ : { *(.eh_frame*) }
}
_stack_end = SRAM_BASE + SRAM_BYTES;
ASSERT(SIZEOF(.data) == 0, "nothing gives variables their first values");
