//! Dispatch: sends a bound run's job to the supervisor, and starts it.
//!
//! The supervisor takes one job in its life, and forgets one that is cut off before [`Request::Start`]. So a job can be
//! dispatched again to a pod that says it has none, and the code still starts at most once.

use std::sync::Arc;

use sandboxrun_api::MAX_FILES;
use sandboxrun_api::tools::MAX_WAITING_CALLS;
use sandboxrun_protocol::tools::Tools;
use sandboxrun_protocol::{Frame, Job, Launch, Request};

use super::egress;
use super::handle::RunHandle;
use super::inputs::{self, Inputs, SendError};
use super::object::Run;
use super::result::{StatusBudget, schema};
use crate::audit;
use crate::sandbox::{Claim, Link, LinkError, interpreter};
use crate::state::{ServiceError, Services};
use crate::workspace::LoadError;

pub struct Dispatcher {
    pub services: Arc<Services>,
    pub inputs: Inputs,
}

impl From<LoadError> for SendError {
    fn from(error: LoadError) -> Self {
        match error {
            LoadError::Link(broken) => Self::Link(broken),
            other => Self::unavailable(other),
        }
    }
}

impl Dispatcher {
    /// Sends all but the request to start, so that nothing runs unless every input arrived whole. `run` must have its payload.
    pub async fn send_job(
        &self,
        link: &mut Link,
        handle: &RunHandle,
        run: &Run,
        claim: &Claim,
        start_token: Option<String>,
    ) -> Result<(), SendError> {
        let launch = self.launch(run, claim).await.map_err(SendError::unavailable)?;

        // The supervisor answers requests only until the job begins.
        let wheels = inputs::missing_wheels(link, &claim.plan, &launch).await?;
        let workspace = match &handle.workspace {
            Some(workspace) => workspace.load(link, claim).await?,
            None => None,
        };

        let job = Job { start_token, workspace, ..job(run, claim, launch) };
        link.queue(&Frame::Message(Request::Job(Box::new(job)))).await?;
        self.inputs.send(link, run, &claim.plan, &wheels).await
    }

    /// Starts the job that was sent. From this call on, the code may have run, even if the call fails.
    pub async fn start_job(link: &mut Link, run: &Run, claim: &Claim) -> Result<(), LinkError> {
        // The audit line comes first, so that no code runs unrecorded.
        let approver = run.spec.approved_by.as_deref();
        audit::record("dispatch", &claim.run, approver, Some(&claim.plan.template.policy), &run.status);
        link.request(Request::Start).await
    }

    async fn launch(&self, run: &Run, claim: &Claim) -> Result<Launch, ServiceError> {
        let mut launch = interpreter(&claim.plan.template, claim.plan.mode);
        if let Some(command) = &run.spec.command {
            launch.command.clone_from(command);
            launch.python = false;
            launch.preload.clear();
        }
        launch.env.extend(run.spec.env.clone());

        let Some(pass) = &claim.pass else { return Ok(launch) };
        let proxy = self.services.proxy().await?;
        for (name, ours) in egress::env(proxy, pass) {
            // A run's own variable wins, but NODE_OPTIONS is a list, which takes both.
            match launch.env.get_mut(&name) {
                Some(theirs) if name == "NODE_OPTIONS" => *theirs = format!("{ours} {theirs}"),
                Some(_) => {}
                None => {
                    launch.env.insert(name, ours);
                }
            }
        }
        Ok(launch)
    }
}

fn job(run: &Run, claim: &Claim, launch: Launch) -> Job {
    let plan = &claim.plan;
    let limits = &plan.limits;
    Job {
        run_uid: run.uid().to_owned(),
        launch,
        args: run.spec.args.clone(),
        timeout_ms: limits.timeout_seconds * 1000,
        processes: limits.processes.try_into().unwrap_or(u32::MAX),
        memory_bytes: limits.memory_bytes,
        output_bytes: limits.output_bytes,
        outputs: run.spec.outputs.clone(),
        files_bytes: StatusBudget::of(run.stored_bytes).files_bytes(plan.storage.as_ref()),
        max_files: MAX_FILES.try_into().unwrap_or(u32::MAX),
        result_bytes: run.result_schema().map(|_| schema::MAX_RESULT_BYTES),
        previews: true,
        start_token: None,
        workspace: None,
        cell: plan.notebook,
        tools: (!run.spec.tools.is_empty()).then(|| Tools {
            signatures: run.spec.tools.iter().map(|tool| (tool.name.clone(), tool.parameters.clone())).collect(),
            max_calls: plan.max_calls,
            max_waiting: MAX_WAITING_CALLS,
        }),
    }
}
