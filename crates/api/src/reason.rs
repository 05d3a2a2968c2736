//! The words of a status that programs branch on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
}

impl Phase {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

/// Defines an enum that a status stores as a plain string, because a later release may add variants.
macro_rules! open_set {
    ($(#[$doc:meta])* $name:ident { $(#[doc = $meaning:literal] $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $(#[doc = $meaning] $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($variant),)*
                }
            }

            pub fn meaning(self) -> &'static str {
                match self {
                    $(Self::$variant => $meaning.trim(),)*
                }
            }

            pub fn parse(text: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|known| known.as_str() == text)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.as_str())
            }
        }
    };
}

open_set! {
    /// Why a run is in its phase.
    Reason {
        /// The run waits for a free slot, for its workspace or a volume, or for room in the quota.
        Queued,
        /// The run waits for someone to set `spec.approvedBy`.
        AwaitingApproval,
        /// Its pod is being started and proven. It shows once that has taken 2 s.
        Starting,
        /// The code was sent to its pod.
        Running,
        /// The code exited with 0.
        Completed,
        /// The code exited with another status.
        NonZeroExit,
        /// A signal ended the code.
        Signaled,
        /// The code ran past `limits.timeoutSeconds`.
        TimedOut,
        /// The code and its scratch files went past `limits.memory`.
        OutOfMemory,
        /// The code exited with 0, but /work/result.json does not meet `resultSchema`.
        InvalidResult,
        /// The policy does not allow the run. The code never ran.
        Denied,
        /// Someone set `spec.cancel`, or deleted the run or its workspace.
        Cancelled,
        /// The policy was suspended or deleted, the requester was revoked, or a NetworkPolicy opened the sandbox namespace.
        Revoked,
        /// No pod could be made ready for the code, which never ran.
        StartFailed,
        /// A control could not be shown to hold, so the code never ran.
        IsolationFailed,
        /// The pod was lost before it sent a result. The code may have run, and may be the cause.
        SandboxLost,
        /// The code exited with 0, but the controller failed to run its check of /work/result.json, which may be valid.
        ResultNotChecked,
    }
}

impl Reason {
    pub fn phase(self) -> Phase {
        match self {
            Self::Queued | Self::AwaitingApproval | Self::Starting => Phase::Pending,
            Self::Running => Phase::Running,
            Self::Completed => Phase::Succeeded,
            _ => Phase::Failed,
        }
    }
}

open_set! {
    /// What was seen to hold for a pod before it got the code.
    Control {
        /// The admitted pod is the one asked for, and no token is mounted in it.
        NoCredentials,
        /// No user or group id is 0.
        NonRoot,
        /// Every capability set is empty.
        NoCapabilities,
        /// Nothing that the code executes can gain privileges.
        NoNewPrivileges,
        /// The root filesystem is mounted read-only.
        ReadOnlyRoot,
        /// The supervisor's allow-list refused a forbidden call.
        Seccomp,
        /// The allow-list refuses IP sockets. Mode None only.
        NoIpSockets,
        /// The pod could not reach a canary pod that the control pod on its node could. Missing if the policy waives the proof.
        NetworkPolicy,
        /// The pod could not reach its node at `proof.nodePort`, which is the kubelet's port by default. Required in the modes Loopback and Proxy.
        NodeUnreachable,
        /// The pod's boot id is not the node's. Policies with a RuntimeClass only.
        SeparateKernel,
        /// The pod's ids are not the host's. Required on a shared kernel.
        UserNamespace,
        /// Landlock confines writes and execution. Missing where the kernel lacks it.
        Landlock,
        /// Scratch is bounded by `limits.scratchSize`. Where it is missing, `/dev/shm` has a bound of its own.
        ScratchSize,
        /// The cluster's DNS answered the control pod and not this pod. Required in the modes Loopback and Proxy, if the cluster has a DNS.
        DnsUnreachable,
        /// The pod could not reach the node firewall's listener in its node's NodePort range. Required in the modes Loopback and Proxy, unless `proof.firewall.mode` is `never`.
        NodePortsUnreachable,
    }
}

open_set! {
    /// What led to a run's reason, where a program can act on the difference.
    CauseCode {
        /// The run was denied because the limit in `field` is above the policy's maximum, which is in `max`.
        LimitAboveMaximum,
        /// The run was denied because its workspace does not fit in its limits.
        WorkspaceTooLarge,
        /// The run was denied because its workspace does not exist, or cancelled because that was deleted.
        NoWorkspace,
        /// The run was denied because its runtime's `allowedImages` do not allow its image.
        ImageNotAllowed,
        /// The registry has no such image.
        ImageNotFound,
        /// The registry wants credentials for the image, or refuses the cluster's. Some say this of a missing image too.
        ImagePrivate,
        /// The image is for another architecture than the node's.
        ImageArchitecture,
        /// The image was still being pulled at the run's start deadline, or its registry does not answer.
        ImagePullSlow,
        /// The image has something that would weaken a control, such as a link in place of /work.
        ImageUnsafe,
        /// The run timed out while a call to a tool had no reply.
        CallUnanswered,
    }
}

open_set! {
    /// Why a run's changes to its workspace were not saved.
    SaveFailure {
        /// The files were past a limit of the policy's, or had too long a path. The code is the cause.
        OverLimit,
        /// The run was stopped, or its pod was lost, before all had been sent. The run's reason says which.
        Interrupted,
        /// The workspace was deleted or replaced during the run.
        Replaced,
        /// The pod, the controller or the bucket failed.
        Failed,
    }
}

open_set! {
    /// A restriction of the sandbox, or a mistake, that the code seems to have met.
    Hint {
        /// The run has no network.
        NoNetwork,
        /// A client went around the egress proxy.
        IgnoresProxy,
        /// The code wrote outside scratch.
        ReadOnlyPath,
        /// The runtime cannot execute files from scratch.
        NoExec,
        /// The code looked for a file outside /work.
        InputsAreInWork,
        /// A file is missing, and the run has no workspace.
        NothingLasts,
        /// The code set the time or the mode of /work itself.
        WorkIsRoots,
        /// A script used what only a cell has.
        NotACell,
        /// A name is missing, and the cell has no workspace.
        NoVariables,
        /// The cell's variables were not saved.
        EarlierVariables,
        /// The code holds a Markdown fence.
        Fence,
        /// The code left a file outside /work.
        OnlyWorkIsReturned,
        /// A script ended in a value and printed nothing.
        NothingPrinted,
        /// Scratch is full.
        ScratchFull,
        /// The workspace's volume is full.
        VolumeFull,
        /// The kernel refused an allocation that is larger than all of its memory.
        AllocationRefused,
        /// The limit on processes is reached.
        TooManyProcesses,
        /// The code waited for someone to type.
        NoTerminal,
        /// The code tried to open a window.
        NoScreen,
        /// A program is missing.
        ProgramMissing,
        /// The code imports `agent_tools`, and the run lists no tools.
        NoTools,
        /// A module is missing, and nothing in the policy is known to have it.
        ModuleMissing,
        /// A module is missing, and the runtime in `name` has it.
        ModuleInRuntime,
        /// A module is missing, and the catalogue's package in `name` has it.
        ModuleInCatalogue,
    }
}
