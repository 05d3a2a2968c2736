//! Finding, listing and cancelling a caller's runs, and replying to their calls.

use axum::http::StatusCode;
use kube::ResourceExt;
use kube::api::ListParams;
use sandboxrun_api::labels::CALLER;
use sandboxrun_api::tools::Reply;
use sandboxrun_api::{SandboxRun, is_name};
use sandboxrun_client::{ListPage, found, is_transient};

use super::metered::page_that_fits;
use super::naming::Caller;
use crate::problem::Problem;

impl Caller {
    pub async fn find_run(&self, name: &str) -> Result<SandboxRun, Problem> {
        match Box::pin(self.cluster().run(&self.full_name(name))).await? {
            Some(run) if self.owns_run(&run) => Ok(run),
            _ => Err(Problem::not_found(format!("there is no run {name:?}; its TTL may have passed"))),
        }
    }

    pub async fn list_runs(
        &self,
        selector: Option<&str>,
        limit: u32,
        after: Option<String>,
    ) -> Result<ListPage<SandboxRun>, Problem> {
        let is_continued = after.is_some();
        let params = &ListParams { continue_token: after, ..self.select_tagged(selector) };
        let list = |limit| async move { self.cluster().runs(&params.clone().limit(limit)).await };

        let mut page = match page_that_fits(limit, list).await {
            Err(kube::Error::Api(status)) if is_continued && matches!(status.code, 400 | 410 | 422) => {
                let detail = "the token is wrong or has expired; list again from the start";
                return Err(Problem::invalid("continue", detail));
            }
            page => page.map_err(list_problem)?,
        };
        page.items.retain(|run| self.owns_run(run));
        Ok(page)
    }

    /// `run` must be the caller's.
    pub async fn cancel_run(&self, run: &SandboxRun) -> Result<SandboxRun, Problem> {
        found(self.cluster().cancel_run(run).await)?.ok_or_else(deleted)
    }

    /// Every call to a tool waits for this, so the usual case is one write that carries its own checks. The run is read
    /// only to say why such a write was refused.
    pub async fn reply(&self, name: &str, replies: &[Reply]) -> Result<(), Problem> {
        let cluster = self.cluster();
        let full_name = self.full_name(name);
        let annotation = format!("/metadata/annotations/{}", CALLER.replace('/', "~1"));
        let own_and_running =
            [(&*annotation, &*self.identity.id), ("/spec/requester", &*self.user), ("/status/phase", "Running")];

        if is_name(&full_name) {
            match cluster.replace_replies(&full_name, &own_and_running, replies).await {
                Err(error) if !is_transient(&error) => {}
                outcome => return Ok(outcome?),
            }
        }

        let run = self.find_run(name).await?;
        if run.is_finished() {
            return Err(Problem::new(StatusCode::CONFLICT, "the run has finished, so no call waits; read its result"));
        }
        if run.spec.tools.is_empty() {
            return Err(Problem::invalid(
                "replies",
                "the run has no tools, so it makes no calls; name them in its spec",
            ));
        }
        let uid = run.uid().unwrap_or_default();
        found(cluster.replace_replies(&full_name, &[("/metadata/uid", &uid)], replies).await)?.ok_or_else(deleted)
    }
}

/// The selector is the only part of a first page's request that the API server can find malformed.
pub(super) fn list_problem(error: kube::Error) -> Problem {
    match error {
        kube::Error::Api(status) if status.code == 400 => {
            let detail = format!("the selector is malformed ({}); write it like suite=a,task in (b,c)", status.message);
            Problem::invalid("labelSelector", detail)
        }
        other => other.into(),
    }
}

pub fn deleted() -> Problem {
    Problem::not_found("the run was deleted before its result was read")
}
