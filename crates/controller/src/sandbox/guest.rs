//! The size of a pod that is a virtual machine.
//!
//! Kata sizes the guest by the pod's memory limit, and the node holds the guest, the hypervisor and scratch together to
//! that limit plus the class's overhead. If the pod's limit were the run's, the guest's kernel would come out of the
//! code's share, and the node would kill the machine when scratch filled.
//!
//! A pod's limit is that of its largest init container, if no other is larger. So the init container asks for the whole
//! machine, and the code's container keeps the run's limit. The guest's kernel holds the code and its page cache to that.
//! It never touches the rest of its memory, which leaves the node room for scratch.

use sandboxrun_api::plan::PodTemplate;
use sandboxrun_protocol::node_scratch_bytes;

const MIB: u64 = 1 << 20;
/// Limit: The memory that a pod under Kata gets for the guest's kernel and agent, beside the run's own.
const GUEST_BYTES: u64 = 192 << 20;

pub fn memory_bytes(template: &PodTemplate) -> u64 {
    let for_run = template.memory_bytes.saturating_add(node_scratch_bytes(template.scratch_bytes));
    // A kernel takes a 64th of its memory to describe the pages, and the page tables of both kernels take some more.
    let for_pages = for_run / 32;

    let total = for_run.saturating_add(for_pages).saturating_add(GUEST_BYTES);
    total.div_ceil(MIB).saturating_mul(MIB)
}
