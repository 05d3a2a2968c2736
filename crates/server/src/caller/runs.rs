//! Finding, listing and cancelling a caller's runs.

use kube::api::ListParams;
use sandboxrun_api::SandboxRun;
use sandboxrun_client::{ListPage, found};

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

    pub async fn list_runs(&self, limit: u32, after: Option<String>) -> Result<ListPage<SandboxRun>, Problem> {
        let is_continued = after.is_some();
        let params = &ListParams { continue_token: after, ..self.select_tagged() };
        let list = |limit| async move { self.cluster().runs(&params.clone().limit(limit)).await };

        let mut page = match page_that_fits(limit, list).await {
            Err(kube::Error::Api(status)) if is_continued && matches!(status.code, 400 | 410 | 422) => {
                let detail = "the token is wrong or has expired; list again from the start";
                return Err(Problem::invalid("continue", detail));
            }
            page => page?,
        };
        page.items.retain(|run| self.owns_run(run));
        Ok(page)
    }

    /// `run` must be the caller's.
    pub async fn cancel_run(&self, run: &SandboxRun) -> Result<SandboxRun, Problem> {
        found(self.cluster().cancel_run(run).await)?.ok_or_else(deleted)
    }
}

pub fn deleted() -> Problem {
    Problem::not_found("the run was deleted before its result was read")
}
