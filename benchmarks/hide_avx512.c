/* Preloaded into a process, this makes an x86-64 processor look like one with AVX2 alone.
 *
 * The libraries' own switches are not enough: OpenVINO's float kernels ignore them. Linux can trap the CPUID
 * instruction instead, and then every library is told the same. */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define BIT(n) (1u << (n))
#define FEATURES_LEAF 7
#define NEWER_IN_EBX (BIT(16) | BIT(17) | BIT(21) | BIT(26) | BIT(27) | BIT(28) | BIT(30) | BIT(31))
#define NEWER_IN_ECX (BIT(1) | BIT(6) | BIT(8) | BIT(11) | BIT(12) | BIT(14))
#define NEWER_IN_EDX (BIT(2) | BIT(3) | BIT(8) | BIT(22) | BIT(23) | BIT(24) | BIT(25))

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer(int number, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  const unsigned char *code = (const unsigned char *)registers[REG_RIP];
  if (info->si_code != SI_KERNEL || code[0] != 0x0f || code[1] != 0xa2) {
    signal(number, SIG_DFL); /* It is a real fault, which now happens again and ends the process. */
    return;
  }
  unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], a, b, c, d;
  allow_cpuid(1);
  __cpuid_count(leaf, subleaf, a, b, c, d);
  allow_cpuid(0);
  if (leaf == FEATURES_LEAF && subleaf == 0) b &= ~NEWER_IN_EBX, c &= ~NEWER_IN_ECX, d &= ~NEWER_IN_EDX;
  if (leaf == FEATURES_LEAF && subleaf == 1) a = b = c = d = 0; /* These are AVX-VNNI, bfloat16 and later ones. */
  registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
  registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
  struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
  if (sigaction(SIGSEGV, &action, NULL) || allow_cpuid(0)) {
    perror("This machine cannot hide its instructions");
    _exit(1);
  }
}
