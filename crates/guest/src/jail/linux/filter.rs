//! The system calls that a sandbox may not make.

use std::collections::BTreeMap;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, sock_filter,
};

use super::Step;
use super::calls::{CallKind, Signature};
use crate::jail::Failure;
use crate::jail::Stage::Confinement;

/// Calls by number, each refused if any of its rules matches, or always if it has none.
type Rules = BTreeMap<i64, Vec<SeccompRule>>;

/// The same on every architecture, and missing from `libc` on some.
const SYS_FCHMODAT2: i64 = 452;
const SYS_OPEN_TREE_ATTR: i64 = 467;

/// Their arguments lie in memory, where a filter cannot look. Told that the kernel lacks them,
/// programs fall back on calls that it can inspect.
const ABSENT: &[i64] = &[
    libc::SYS_clone3,
    libc::SYS_openat2,
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
];

const FORBIDDEN: &[i64] = &[
    // Keyrings belong to no namespace, and the backend's session keyring is inherited.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    // The mounts are final.
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_mount,
    libc::SYS_mount_setattr,
    libc::SYS_move_mount,
    libc::SYS_open_by_handle_at,
    libc::SYS_open_tree,
    SYS_OPEN_TREE_ATTR,
    libc::SYS_pivot_root,
    libc::SYS_setns,
    libc::SYS_umount2,
    // Large parts of the kernel that no build needs, and that some hosts open to every user.
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_syslog,
    libc::SYS_userfaultfd,
];

pub(super) fn install() -> Result<(), Failure> {
    let programs = jail_rules().and_then(programs);
    for program in programs.step(Confinement, "compile the system call filter")? {
        seccompiler::apply_filter(&program).step(Confinement, "install the system call filter")?;
    }
    Ok(())
}

/// Only the rules against setuid and setgid files, for a container that is confined otherwise.
pub(crate) fn refuse_set_id() -> std::io::Result<()> {
    for program in programs(Rules::new()).map_err(std::io::Error::other)? {
        seccompiler::apply_filter(&program).map_err(std::io::Error::other)?;
    }
    Ok(())
}

/// A filter that hands these calls to a listener whenever they could create a name or write.
pub(super) fn notifying(calls: &[Signature]) -> Result<BpfProgram, BackendError> {
    let mut rules = Rules::new();
    for call in calls {
        let any = rules.entry(call.number).or_default();
        if let CallKind::Open(Some(flags)) = call.kind {
            for flag in [libc::O_CREAT, libc::O_WRONLY, libc::O_RDWR] {
                any.push(SeccompRule::new(vec![has_bits(flags, flag as u64)?])?);
            }
        }
    }
    // The compiler has no action for a listener, so another is replaced with it.
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter =
        SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Trace(0), architecture)?;
    let mut program = BpfProgram::try_from(filter)?;
    for instruction in program.iter_mut().filter(|it| u32::from(it.code) == libc::BPF_RET) {
        instruction.k = match instruction.k {
            libc::SECCOMP_RET_TRACE => libc::SECCOMP_RET_USER_NOTIF,
            // Whether programs of another architecture may run is for the other filters to say.
            _ => libc::SECCOMP_RET_ALLOW,
        };
    }
    Ok(program)
}

fn always(calls: &[i64]) -> Rules {
    calls.iter().map(|call| (*call, Vec::new())).collect()
}

fn jail_rules() -> Result<Rules, BackendError> {
    let mut forbidden = always(FORBIDDEN);

    // In a user namespace of its own a command would have every capability again.
    for call in [libc::SYS_clone, libc::SYS_unshare] {
        let nests = has_bits(0, libc::CLONE_NEWUSER as u64)?;
        forbidden.insert(call, vec![SeccompRule::new(vec![nests])?]);
    }

    // VSOCK reaches the hypervisor past the network namespace; ALG is the kernel's cryptography.
    let families = [libc::AF_VSOCK, libc::AF_ALG].map(|family| {
        let is = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, family as u64);
        SeccompRule::new(vec![is?])
    });
    forbidden.insert(libc::SYS_socket, families.into_iter().collect::<Result<_, _>>()?);
    Ok(forbidden)
}

/// Refuses what is `forbidden`, and every way to make a setuid or setgid file.
fn programs(mut forbidden: Rules) -> Result<[BpfProgram; 2], BackendError> {
    // On the host a file in `dir` belongs to the folder's owner, who may be root, and `nosuid`
    // does not hold there. Each call is listed with the positions of its mode and its flags.
    let set_a_mode = [
        (libc::SYS_fchmod, 1, None),
        (libc::SYS_fchmodat, 2, None),
        (SYS_FCHMODAT2, 2, None),
        (libc::SYS_mknodat, 2, None),
        (libc::SYS_openat, 3, Some(2)),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_chmod, 1, None),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_creat, 1, None),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_mknod, 1, None),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_open, 2, Some(1)),
    ];
    for (call, mode, flags) in set_a_mode {
        forbidden.insert(call, set_id_rules(mode, flags)?);
    }

    let mut absent = compile(always(ABSENT), libc::ENOSYS)?;
    absent.splice(0..0, refuse_x32());
    Ok([absent, compile(forbidden, libc::EPERM)?])
}

fn set_id_rules(mode: u8, flags: Option<u8>) -> Result<Vec<SeccompRule>, BackendError> {
    let mut rules = Vec::new();
    for bit in [libc::S_ISUID, libc::S_ISGID] {
        let sets_id = has_bits(mode, bit.into())?;
        let Some(flags) = flags else {
            rules.push(SeccompRule::new(vec![sets_id])?);
            continue;
        };
        // The mode of an open that creates nothing may be any left-over value.
        for creates in [libc::O_CREAT, libc::O_TMPFILE & !libc::O_DIRECTORY] {
            rules.push(SeccompRule::new(vec![sets_id.clone(), has_bits(flags, creates as u64)?])?);
        }
    }
    Ok(rules)
}

fn has_bits(argument: u8, bits: u64) -> Result<SeccompCondition, BackendError> {
    SeccompCondition::new(argument, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(bits), bits)
}

/// The compiled filter also kills a process that calls with another architecture's numbers.
fn compile(rules: Rules, errno: i32) -> Result<BpfProgram, BackendError> {
    let architecture = std::env::consts::ARCH.try_into()?;
    let refuse = SeccompAction::Errno(errno as u32);
    SeccompFilter::new(rules, SeccompAction::Allow, refuse, architecture)?.try_into()
}

/// x32 passes for x86-64 but sets a high bit in each number, which would get past every rule.
fn refuse_x32() -> [sock_filter; 3] {
    let instruction = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 0x4000_0000, 1),
        instruction(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0),
    ]
}
