/* The memory of QEMU's mps2-an386. Put your chip's sizes here, and the linker will hold you to them. */
MEMORY {
    FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 4M
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 4M
}
ENTRY(reset)
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    /* The stack comes first, so that it overflows into a fault and not into the data. */
    .stack (NOLOAD) : { . += 1K; stack_top = .; } > RAM
    .data : { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
    .bss (NOLOAD) : { *(.bss*) bss_end = .; } > RAM
    data_image = LOADADDR(.data);
}
