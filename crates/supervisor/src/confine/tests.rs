//! The filter is tried on this machine's kernel. It binds only the thread that installs it.

use libc::{AF_INET, AF_UNIX, EAFNOSUPPORT, ENOSYS, EPERM, SOCK_STREAM};

use super::*;

/// Returns the errno of a call under the filter, or 0. Each call is harmless even if it gets through.
fn errno(launch: &Launch, call: i64, args: [i64; 3]) -> i32 {
    let confinement = Confinement::new(launch, Landlock::Absent).unwrap();
    let confined = std::thread::spawn(move || {
        confinement.apply_seccomp().unwrap();
        // SAFETY: the only pointers among the arguments are null or to constant C strings.
        let result = unsafe { libc::syscall(call, args[0], args[1], args[2], 0, 0, 0) };
        if result < 0 { io::Error::last_os_error().raw_os_error().unwrap() } else { 0 }
    });
    confined.join().unwrap()
}

#[test]
fn calls_off_the_list_look_absent() {
    let calls = [
        libc::SYS_add_key,
        libc::SYS_bpf,
        libc::SYS_chroot,
        libc::SYS_clone3,
        libc::SYS_fsopen,
        libc::SYS_io_uring_setup,
        libc::SYS_keyctl,
        libc::SYS_mount,
        libc::SYS_perf_event_open,
        libc::SYS_pidfd_getfd,
        libc::SYS_process_vm_readv,
        libc::SYS_process_vm_writev,
        libc::SYS_ptrace,
        libc::SYS_setns,
        libc::SYS_unshare,
        libc::SYS_userfaultfd,
    ];
    for call in calls {
        assert_eq!(errno(&Launch::default(), call, [-1, 0, 0]), ENOSYS, "call {call}");
    }
}

#[test]
fn a_disks_own_ioctls_look_unknown_and_a_terminals_get_through() {
    // These swap blocks on ext4 and on XFS, and clone a file. With no descriptor, the kernel itself says EBADF.
    for request in [0xc028_660f, 0xc0c0_586d, 0x4004_9409] {
        assert_eq!(errno(&Launch::default(), libc::SYS_ioctl, [-1, request, 0]), libc::ENOTTY, "{request:x}");
    }
    assert_eq!(errno(&Launch::default(), libc::SYS_ioctl, [-1, 0x5401, 0]), libc::EBADF);
}

#[test]
fn a_socket_needs_a_family_that_the_launch_allows() {
    let cases = [
        ([AF_UNIX, SOCK_STREAM, 0], 0, 0),
        ([AF_UNIX, libc::SOCK_DGRAM, 0], 0, 0),
        ([AF_UNIX, libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC, 0], EPERM, EPERM),
        ([AF_INET, SOCK_STREAM | libc::SOCK_NONBLOCK, libc::IPPROTO_TCP], EPERM, 0),
        ([AF_INET, libc::SOCK_DGRAM, 0], EPERM, 0),
        ([AF_INET, SOCK_STREAM, libc::IPPROTO_SCTP], EPERM, EPERM),
        ([libc::AF_INET6, SOCK_STREAM, 0], EAFNOSUPPORT, EAFNOSUPPORT),
        ([libc::AF_NETLINK, libc::SOCK_RAW, 0], EAFNOSUPPORT, EAFNOSUPPORT),
        ([libc::AF_PACKET, libc::SOCK_RAW, 0], EAFNOSUPPORT, EAFNOSUPPORT),
    ];
    for (args, offline, online) in cases {
        // The kernel ignores the upper half of each argument, so filling it must change nothing.
        for upper in [0, 1 << 32] {
            let filled = args.map(|arg| i64::from(arg) | upper);
            let tried = |ipv4| errno(&Launch { ipv4, ..Launch::default() }, libc::SYS_socket, filled);
            assert_eq!(tried(false), offline, "{args:?}");
            assert_eq!(tried(true), online, "{args:?}");
        }
    }
}

#[test]
#[ignore = "a broken filter would open a vsock socket to this machine's host: e2e/matrix arm64 runs it in a guest"]
fn a_vsock_socket_looks_absent() {
    let launch = Launch { ipv4: true, ..Launch::default() };
    assert_eq!(errno(&launch, libc::SYS_socket, [libc::AF_VSOCK.into(), SOCK_STREAM.into(), 0]), EAFNOSUPPORT);
}

#[test]
fn arguments_that_reach_beyond_the_code_are_refused() {
    let launch = Launch::default();
    let no_descriptor = -1;
    let set_owner = libc::F_SETOWN.into();
    // Without CLONE_VM, CLONE_SIGHAND is invalid, so no process comes of it.
    let clone = |flag: i32| errno(&launch, libc::SYS_clone, [(flag | libc::CLONE_SIGHAND).into(), 0, 0]);
    assert_eq!([clone(0), clone(libc::CLONE_NEWUSER), clone(libc::CLONE_NEWNET)], [libc::EINVAL, EPERM, EPERM]);
    // The null signal is never delivered.
    let kill = |pid: i64| errno(&launch, libc::SYS_kill, [pid, 0, 0]);
    assert_eq!([kill(std::process::id().into()), kill(1), kill(-1), kill(1 << 32 | 1)], [0, EPERM, EPERM, EPERM]);
    let own = |pid| errno(&launch, libc::SYS_fcntl, [no_descriptor, set_owner, pid]);
    assert_eq!([own(2), own(1)], [libc::EBADF, EPERM]);
    let prlimit = |pid| errno(&launch, libc::SYS_prlimit64, [pid, 0, 0]);
    assert_eq!([prlimit(0), prlimit(1)], [0, EPERM]);
}

#[test]
fn an_executable_memfd_needs_permission_to_execute_scratch() {
    let memfd = |exec_from_scratch| {
        let launch = Launch { exec_from_scratch, ..Launch::default() };
        errno(&launch, libc::SYS_memfd_create, [c"m".as_ptr() as i64, 0, 0])
    };
    assert_eq!([memfd(false), memfd(true)], [ENOSYS, 0]);
}

#[test]
fn a_control_that_cannot_be_applied_stops_the_program_and_is_named() {
    let not_a_ruleset = std::fs::File::open("/dev/null").unwrap();
    let mut command = Command::new("true");
    Confinement { ruleset: Some(not_a_ruleset.into()), filters: Vec::new() }.impose_on(&mut command, None, None);
    let why = failure_in(&command.status().unwrap_err()).unwrap();
    assert!(why.starts_with("cannot give the code Landlock: "), "{why}");
    assert_eq!(failure_in(&io::Error::from_raw_os_error(libc::ENOENT)), None);
}
