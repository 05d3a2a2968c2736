//! Whether a run may start now: the fair queue for slots, and the budgets.

mod budget;
mod queue;

pub use budget::{BudgetError, Ledgers, Reservation};
pub use queue::{Caps, Lane, Permit, Queue, QueuePosition};
