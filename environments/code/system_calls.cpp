#include "environments/code/system_calls.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace reins {
namespace {

#if defined(__x86_64__)
constexpr uint32_t kArchitecture = AUDIT_ARCH_X86_64;
#elif defined(__aarch64__)
constexpr uint32_t kArchitecture = AUDIT_ARCH_AARCH64;
#else
#error "The sandbox knows the system calls of x86-64 and AArch64."
#endif

// clang-format off
constexpr uint32_t kAllowed[] = {
    // Starting and ending.
    SYS_execve, SYS_exit, SYS_exit_group, SYS_set_tid_address, SYS_set_robust_list, SYS_prlimit64,
    // Memory.
    SYS_brk, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_futex,
    // Files.
    SYS_openat, SYS_close, SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_lseek, SYS_fstat,
    SYS_newfstatat, SYS_faccessat, SYS_readlinkat, SYS_getdents64, SYS_getcwd, SYS_chdir, SYS_mkdirat, SYS_unlinkat,
    SYS_renameat, SYS_ftruncate, SYS_fsync, SYS_fdatasync, SYS_fcntl, SYS_dup, SYS_dup3, SYS_umask,
    // Signals, which reach no process outside.
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_restart_syscall, SYS_tgkill,
    SYS_setitimer,
    // Time.
    SYS_clock_gettime, SYS_clock_getres, SYS_gettimeofday, SYS_clock_nanosleep, SYS_nanosleep, SYS_pselect6, SYS_ppoll,
    SYS_getrusage, SYS_times,
    // Facts.
    SYS_getpid, SYS_gettid, SYS_getppid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_uname, SYS_sysinfo,
    SYS_sched_getaffinity, SYS_sched_yield, SYS_getrandom,
#ifdef __x86_64__
    // Older forms of the above.
    SYS_arch_prctl, SYS_open, SYS_stat, SYS_lstat, SYS_access, SYS_readlink, SYS_mkdir, SYS_rmdir, SYS_unlink,
    SYS_rename, SYS_dup2, SYS_select, SYS_poll, SYS_alarm, SYS_time,
#endif
};

// These fail as forbidden. All others fail as unknown, which makes libraries fall back on older calls.
constexpr uint32_t kForbidden[] = {
    SYS_clone, SYS_socket, SYS_socketpair, SYS_pipe2, SYS_kill,
#ifdef __x86_64__
    SYS_fork, SYS_vfork, SYS_pipe,
#endif
};
// clang-format on

}  // namespace

std::string SystemCallFilter() {
  std::vector<sock_filter> program{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, arch)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kArchitecture, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
  };
  const auto answer = [&](uint32_t loaded, uint32_t action) {
    program.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, loaded, 0, 1));
    program.push_back(BPF_STMT(BPF_RET | BPF_K, action));
  };
  for (const uint32_t call : kAllowed) answer(call, SECCOMP_RET_ALLOW);
  for (const uint32_t call : kForbidden) answer(call, SECCOMP_RET_ERRNO | EPERM);
  // The channel is a socket, whose ioctls would describe the machine's network. Python does without, given this error.
  answer(SYS_ioctl, SECCOMP_RET_ERRNO | ENOTTY);

  // All of a shared mapping stays in memory while one page of it is mapped, and only that page counts to the limit.
  constexpr uint32_t kSharedMemory = MAP_SHARED | MAP_ANONYMOUS;
  program.insert(program.end(), {
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mmap, 1, 0),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
                                    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[3])),
                                    BPF_STMT(BPF_ALU | BPF_AND | BPF_K, kSharedMemory),
                                });
  answer(kSharedMemory, SECCOMP_RET_ERRNO | EPERM);
  program.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  return {reinterpret_cast<const char*>(program.data()), program.size() * sizeof(sock_filter)};
}

}  // namespace reins
