# Builds the program, and from it the file that the system's Verilog reads as its ROM.
TOOLS = riscv64-unknown-elf-
# In that edition, the base set has the CSR instructions.
CFLAGS = -march=rv32im -mabi=ilp32 -misa-spec=2.2
CFLAGS += -std=c99 -Wall -Wextra -Werror -pedantic -O2 -ffreestanding -nostdlib
# Or memcpy's loop becomes a call of memcpy.
CFLAGS += -fno-tree-loop-distribute-patterns

gridbeat_soc_rom.init: gridbeat_soc.bin
	od -A n -v -t x4 $< > $@

gridbeat_soc.bin: gridbeat_soc.elf
	$(TOOLS)objcopy -O binary -j .text $< $@

gridbeat_soc.elf: $(SOURCES) $(wildcard *.h) link.ld samples.bin
	$(TOOLS)gcc -E -P -xc link.ld -o gridbeat_soc.ld
	$(TOOLS)gcc $(CFLAGS) -T gridbeat_soc.ld $(SOURCES) -lgcc -o $@
