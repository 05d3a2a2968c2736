//! The seccomp filter: the allow-list, and the arguments that are refused to calls which are on it.
//!
//! A refusal is always an errno. Killing and logging differ between runtimes, and a program can often do without.

use std::collections::BTreeMap;

use libc::c_int;
use sandboxrun_protocol::Launch;
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::syscalls;

/// A rule matches a call if all its conditions hold. Each has an argument's index, a comparison and a value.
type Rule = (i64, Vec<(u8, SeccompCmpOp, c_int)>);

const SUPERVISOR: c_int = 1;
const SOCKET_TYPE: u64 = 0xf;
const NAMESPACES: [c_int; 7] = [
    libc::CLONE_NEWCGROUP,
    libc::CLONE_NEWIPC,
    libc::CLONE_NEWNET,
    libc::CLONE_NEWNS,
    libc::CLONE_NEWPID,
    libc::CLONE_NEWUSER,
    libc::CLONE_NEWUTS,
];

// These have the same value on both architectures, and the libc crate lacks them.
const F_SETOWN_EX: c_int = 15;
const FIOSETOWN: c_int = 0x8901;
const SIOCSPGRP: c_int = 0x8902;

/// Returns one program for each errno. No call matches two, because kernels differ on which would win.
pub fn compile(launch: &Launch) -> Result<Vec<BpfProgram>, BackendError> {
    let errno = |code: c_int| SeccompAction::Errno(code.unsigned_abs());
    let forbidden = [namespaces(), against_supervisor(), sockets(launch.ipv4)].concat();
    Ok(vec![
        program(forbidden, errno(libc::EPERM), SeccompAction::Allow)?,
        program(other_families(), errno(libc::EAFNOSUPPORT), SeccompAction::Allow)?,
        program(file_system_requests(), errno(libc::ENOTTY), SeccompAction::Allow)?,
        // To a C library ENOSYS means an older kernel, so it falls back to another call, as from `clone3` to `clone`.
        program(allowed(launch.exec_from_scratch), SeccompAction::Allow, errno(libc::ENOSYS))?,
    ])
}

fn allowed(exec_from_scratch: bool) -> Vec<Rule> {
    // Landlock does not see a memfd, so an executable one would be a way around the rule against executing scratch.
    let sealed = (1, MaskedEq(libc::MFD_NOEXEC_SEAL.into()), libc::MFD_NOEXEC_SEAL.cast_signed());
    let memfd = (libc::SYS_memfd_create, if exec_from_scratch { vec![] } else { vec![sealed] });
    syscalls::allowed().map(|call| (call, vec![])).chain([memfd]).collect()
}

fn namespaces() -> Vec<Rule> {
    NAMESPACES.map(|flag| (libc::SYS_clone, vec![(0, MaskedEq(flag.unsigned_abs().into()), flag)])).into()
}

/// The code shares the supervisor's user, and under gVisor PID 1 has no immunity. A relay's pid cannot be known here.
fn against_supervisor() -> Vec<Rule> {
    let by_pid = [
        libc::SYS_kill,
        libc::SYS_tkill,
        libc::SYS_tgkill,
        libc::SYS_rt_sigqueueinfo,
        libc::SYS_rt_tgsigqueueinfo,
        libc::SYS_pidfd_open,
        libc::SYS_prlimit64,
        libc::SYS_sched_setaffinity,
        libc::SYS_sched_setattr,
        libc::SYS_sched_setparam,
        libc::SYS_sched_setscheduler,
    ];
    let mut rules: Vec<Rule> = by_pid.map(|call| (call, vec![(0, Eq, SUPERVISOR)])).into();
    rules.extend([
        // The pid -1 means every process that the user may signal.
        (libc::SYS_kill, vec![(0, Eq, -1)]),
        (libc::SYS_setpriority, vec![(1, Eq, SUPERVISOR)]),
        (libc::SYS_setpriority, vec![(0, Eq, libc::PRIO_USER.cast_signed())]),
        // The owner of a descriptor is sent signals. The last three name it behind a pointer, out of a filter's sight.
        (libc::SYS_fcntl, vec![(1, Eq, libc::F_SETOWN), (2, Eq, SUPERVISOR)]),
        (libc::SYS_fcntl, vec![(1, Eq, libc::F_SETOWN), (2, Eq, -SUPERVISOR)]),
        (libc::SYS_fcntl, vec![(1, Eq, F_SETOWN_EX)]),
        (libc::SYS_ioctl, vec![(1, Eq, FIOSETOWN)]),
        (libc::SYS_ioctl, vec![(1, Eq, SIOCSPGRP)]),
    ]);
    rules
}

/// A disk's file system has requests that change a file and none of its times, such as ext4's swap of two files' blocks.
/// They would hide a change from a volume's agent. A tmpfs has none of them, and answers ENOTTY too.
fn file_system_requests() -> Vec<Rule> {
    // A request's second byte names its driver: ext4 and the generic calls, their older numbers, XFS, Btrfs and F2FS.
    let drivers = [b'f', b'v', b'X', 0x94, 0xf5];
    drivers.map(|driver| (libc::SYS_ioctl, vec![(1, MaskedEq(0xff00), c_int::from(driver) << 8)])).into()
}

fn sockets(ipv4: bool) -> Vec<Rule> {
    let inet = (0, Eq, libc::AF_INET);
    // The supervisor listens on this type. `socketpair` may still make it, as those cannot be connected anew.
    let to_supervisor = vec![(0, Eq, libc::AF_UNIX), (1, MaskedEq(SOCKET_TYPE), libc::SOCK_SEQPACKET)];
    // Network policies are defined for few protocols, and the rarer ones are much kernel code for little use.
    let rare = [
        vec![inet.clone(), (2, Ne, 0), (2, Ne, libc::IPPROTO_TCP), (2, Ne, libc::IPPROTO_UDP)],
        vec![inet.clone(), (1, MaskedEq(SOCKET_TYPE), libc::SOCK_SEQPACKET)],
        vec![inet.clone(), (1, MaskedEq(SOCKET_TYPE), libc::SOCK_DCCP)],
    ];
    let refused = if ipv4 { rare.into() } else { vec![vec![inet]] };
    refused.into_iter().chain([to_supervisor]).map(|conditions| (libc::SYS_socket, conditions)).collect()
}

/// IPv6, netlink, packet, vsock and the rest look absent, which programs are written to cope with.
fn other_families() -> Vec<Rule> {
    vec![
        (libc::SYS_socket, vec![(0, Ne, libc::AF_UNIX), (0, Ne, libc::AF_INET)]),
        (libc::SYS_socketpair, vec![(0, Ne, libc::AF_UNIX)]),
    ]
}

fn program(rules: Vec<Rule>, matched: SeccompAction, otherwise: SeccompAction) -> Result<BpfProgram, BackendError> {
    let mut by_call: BTreeMap<i64, Vec<SeccompRule>> = BTreeMap::new();
    for (call, conditions) in rules {
        // The kernel reads only the low half of these arguments, so only that half may decide.
        let condition = |(index, comparison, value): (u8, SeccompCmpOp, c_int)| {
            SeccompCondition::new(index, SeccompCmpArgLen::Dword, comparison, value.cast_unsigned().into())
        };
        let conditions = conditions.into_iter().map(condition).collect::<Result<Vec<_>, _>>()?;
        let alternatives = by_call.entry(call).or_default();
        if !conditions.is_empty() {
            alternatives.push(SeccompRule::new(conditions)?);
        }
    }
    SeccompFilter::new(by_call, otherwise, matched, std::env::consts::ARCH.try_into()?)?.try_into()
}
