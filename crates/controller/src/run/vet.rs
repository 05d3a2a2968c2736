//! The checks that need a run's payload: the policy's guardrails, and the run's `resultSchema`.

use std::sync::Arc;

use sandboxrun_api::plan::content;
use sandboxrun_api::{Guardrail, Reason};

use super::api::{Priority, RunApi};
use super::handle::RunHandle;
use super::result::schema::{SchemaError, Validator};
use crate::kube::{Class, Limiter, pause_after};
use crate::outcome::Outcome;
use crate::state::StateWatch;

/// Limit: The payloads that are checked at once, in all and of one namespace. A restart has a whole backlog to check.
const AT_ONCE: Class = Class::sharing(4, 2);

pub struct Vetter {
    api: Arc<RunApi>,
    state: StateWatch,
    validator: Validator,
    limiter: Arc<Limiter>,
}

impl Vetter {
    pub fn new(api: Arc<RunApi>, state: StateWatch, validator: Validator) -> Self {
        Self { api, state, validator, limiter: Arc::new(Limiter::new(&[AT_ONCE])) }
    }

    /// Only a run that has such a check pays for reading its payload.
    pub async fn vet(&self, handle: &RunHandle) -> Result<(), Outcome> {
        let known = handle.run();
        let policy = self.state.current().policy(known.spec.policy()).ok().cloned();
        let guardrails = policy.as_ref().map_or(&[][..], |policy| &policy.spec.guardrails);
        if guardrails.is_empty() && known.spec.result_schema.is_none() {
            return Ok(());
        }

        let _permit = self.limiter.acquire(0, known.namespace()).await;
        Box::pin(self.check(handle, guardrails)).await
    }

    async fn check(&self, handle: &RunHandle, guardrails: &[Guardrail]) -> Result<(), Outcome> {
        let run = loop {
            match self.api.read(handle, Priority::Start).await {
                Ok(Some(run)) => break run,
                // A run that is gone cannot be bound.
                Ok(None) => return Ok(()),
                Err(error) => pause_after(&error).await,
            }
        };

        content::vet(&run.spec, guardrails).map_err(|why| Outcome::new(Reason::Denied, why))?;
        let Some(schema) = run.result_schema() else { return Ok(()) };
        self.validator.check_schema(run.namespace(), schema).await.map_err(|error| match error {
            SchemaError::Unavailable(_) => Outcome::new(Reason::StartFailed, error),
            _ => Outcome::new(Reason::Denied, error),
        })
    }
}
