// Empty functions under the names that gputrace probes, so that a call costs only its probes. They
// are in assembly because the first instruction decides that cost. PROLOGUE comes from the command
// line.

#define FUNCTION(name)                                                                          \
  __asm__(".globl " #name "\n.type " #name ", @function\n" #name ":\n.cfi_startproc\n" PROLOGUE \
          "\npush %rbp\n.cfi_def_cfa_offset 16\nxor %eax, %eax\n"                               \
          "pop %rbp\n.cfi_def_cfa_offset 8\nret\n.cfi_endproc\n.size " #name ", .-" #name)

FUNCTION(cuLaunchKernel);
FUNCTION(cuStreamSynchronize);
FUNCTION(ncclAllReduce);
