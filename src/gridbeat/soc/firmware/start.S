/* The reset vector, and the samples. */
    .section .text.start
    .global _start
_start:
    la sp, _stack_end
    call main
1:  j 1b

    .section .rodata.samples
    .balign 8
    .global samples
samples:
    .incbin "samples.bin"
