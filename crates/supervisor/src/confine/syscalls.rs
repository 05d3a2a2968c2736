//! The system calls that code may make, on x86-64 and arm64.
//!
//! Left out on purpose: reaching into other processes (`ptrace`, `process_vm_*`, `pidfd_getfd`, `kcmp`); changing the
//! view of the system (`mount` and its kin, `chroot`, `unshare`, `setns`); keyrings, which no namespace divides; and
//! what kernel exploits favour (`bpf`, `io_uring_*`, `userfaultfd`, `perf_event_open`, `vmsplice`, `modify_ldt`,
//! `personality`, message queues, kernel AIO, NUMA policy). The x32 numbers are on no list, so they are refused too.

#[allow(clippy::wildcard_imports, reason = "the file is a list of these names")]
use libc::*;

pub fn allowed() -> impl Iterator<Item = i64> {
    [
        DESCRIPTORS,
        FILES,
        MEMORY,
        PROCESSES,
        IDENTITY,
        SIGNALS,
        SURROUNDINGS,
        SOCKETS,
        SHARED_MEMORY,
        SELF_CONFINEMENT,
        OF_THIS_ARCHITECTURE,
    ]
    .into_iter()
    .flatten()
    .copied()
}

/// Reading, writing and waiting on descriptors that the process has.
#[rustfmt::skip]
const DESCRIPTORS: &[i64] = &[
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv, SYS_pwritev, SYS_preadv2,
    SYS_pwritev2, SYS_lseek, SYS_close, SYS_close_range, SYS_dup, SYS_dup3, SYS_fcntl, SYS_ioctl, SYS_flock, SYS_pipe2,
    SYS_splice, SYS_tee, SYS_copy_file_range, SYS_ppoll, SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl,
    SYS_epoll_pwait, SYS_epoll_pwait2, SYS_eventfd2, SYS_fsync, SYS_fdatasync, SYS_sync, SYS_syncfs, SYS_readahead,
    SYS_fadvise64, SYS_sendfile,
];

/// Files by name, which the mounts and Landlock govern. `mknodat` makes FIFOs; devices need a capability.
#[rustfmt::skip]
const FILES: &[i64] = &[
    SYS_openat, SYS_openat2, SYS_fstat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs, SYS_faccessat,
    SYS_faccessat2, SYS_getdents64, SYS_getcwd, SYS_chdir, SYS_fchdir, SYS_mkdirat, SYS_mknodat, SYS_unlinkat,
    SYS_renameat2, SYS_linkat, SYS_symlinkat, SYS_readlinkat, SYS_truncate, SYS_ftruncate, SYS_fallocate, SYS_umask,
    SYS_fchmod, SYS_fchmodat, SYS_fchown, SYS_fchownat, SYS_utimensat, SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr,
    SYS_listxattr, SYS_llistxattr, SYS_flistxattr, SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr,
    SYS_lremovexattr, SYS_fremovexattr, SYS_inotify_init1, SYS_inotify_add_watch, SYS_inotify_rm_watch,
];

/// The process's own memory.
#[rustfmt::skip]
const MEMORY: &[i64] = &[
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync, SYS_mincore, SYS_mlock, SYS_mlock2,
    SYS_munlock, SYS_mlockall, SYS_munlockall, SYS_membarrier,
];

/// Processes and threads. `clone3` is left out because a filter cannot read its flags.
#[rustfmt::skip]
const PROCESSES: &[i64] = &[
    SYS_clone, SYS_execve, SYS_execveat, SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid, SYS_pidfd_open, SYS_futex,
    SYS_set_tid_address, SYS_set_robust_list, SYS_rseq, SYS_prctl, SYS_getpid, SYS_getppid, SYS_gettid, SYS_getpgid,
    SYS_setpgid, SYS_getsid, SYS_setsid, SYS_prlimit64, SYS_getrusage, SYS_getpriority, SYS_setpriority, SYS_getcpu,
    SYS_sched_yield, SYS_sched_getaffinity, SYS_sched_setaffinity, SYS_sched_getattr, SYS_sched_setattr,
    SYS_sched_getparam, SYS_sched_setparam, SYS_sched_getscheduler, SYS_sched_setscheduler, SYS_sched_get_priority_max,
    SYS_sched_get_priority_min, SYS_sched_rr_get_interval,
];

/// With no capability the setters can only restate the ids, which shells, `make` and `posix_spawn` do.
#[rustfmt::skip]
const IDENTITY: &[i64] = &[
    SYS_getuid, SYS_geteuid, SYS_getresuid, SYS_getgid, SYS_getegid, SYS_getresgid, SYS_getgroups, SYS_capget,
    SYS_setuid, SYS_setreuid, SYS_setresuid, SYS_setfsuid, SYS_setgid, SYS_setregid, SYS_setresgid, SYS_setfsgid,
    SYS_setgroups,
];

/// The filter refuses those of these calls that name the supervisor.
#[rustfmt::skip]
const SIGNALS: &[i64] = &[
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigpending, SYS_rt_sigsuspend, SYS_rt_sigtimedwait,
    SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo, SYS_sigaltstack, SYS_signalfd4, SYS_kill, SYS_tkill, SYS_tgkill,
    SYS_pidfd_send_signal, SYS_restart_syscall,
];

/// Clocks, timers, randomness and the system's description.
#[rustfmt::skip]
const SURROUNDINGS: &[i64] = &[
    SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep, SYS_nanosleep, SYS_gettimeofday, SYS_times, SYS_getitimer,
    SYS_setitimer, SYS_timer_create, SYS_timer_settime, SYS_timer_gettime, SYS_timer_getoverrun, SYS_timer_delete,
    SYS_timerfd_create, SYS_timerfd_settime, SYS_timerfd_gettime, SYS_getrandom, SYS_uname, SYS_sysinfo,
];

/// The filter decides by their arguments which sockets `socket` and `socketpair` may make.
#[rustfmt::skip]
const SOCKETS: &[i64] = &[
    SYS_socket, SYS_socketpair, SYS_bind, SYS_listen, SYS_accept, SYS_accept4, SYS_connect, SYS_shutdown,
    SYS_getsockname, SYS_getpeername, SYS_getsockopt, SYS_setsockopt, SYS_sendto, SYS_recvfrom, SYS_sendmsg,
    SYS_recvmsg, SYS_sendmmsg, SYS_recvmmsg,
];

/// System V memory and semaphores, for databases and numerical libraries. The pod has its own IPC namespace.
#[rustfmt::skip]
const SHARED_MEMORY: &[i64] = &[
    SYS_shmget, SYS_shmat, SYS_shmdt, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl,
];

/// A program may confine itself further.
#[rustfmt::skip]
const SELF_CONFINEMENT: &[i64] = &[
    SYS_seccomp, SYS_landlock_create_ruleset, SYS_landlock_add_rule, SYS_landlock_restrict_self,
];

/// Most of these are older forms of the calls above, which arm64 never had.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const OF_THIS_ARCHITECTURE: &[i64] = &[
    SYS_access, SYS_alarm, SYS_arch_prctl, SYS_chmod, SYS_chown, SYS_creat, SYS_dup2, SYS_epoll_create, SYS_epoll_wait,
    SYS_eventfd, SYS_fork, SYS_futimesat, SYS_getdents, SYS_getpgrp, SYS_getrlimit, SYS_inotify_init, SYS_lchown,
    SYS_link, SYS_lstat, SYS_mkdir, SYS_mknod, SYS_open, SYS_pause, SYS_pipe, SYS_poll, SYS_readlink, SYS_rename,
    SYS_renameat, SYS_rmdir, SYS_select, SYS_setrlimit, SYS_signalfd, SYS_stat, SYS_symlink, SYS_sync_file_range,
    SYS_time, SYS_unlink, SYS_utime, SYS_utimes, SYS_vfork,
];

/// `renameat`, `sync_file_range`, `getrlimit` and `setrlimit`, which the libc crate does not name on arm64.
#[cfg(target_arch = "aarch64")]
const OF_THIS_ARCHITECTURE: &[i64] = &[38, 84, 163, 164];
