//! The part of a policy that a model can use. It chooses no image and has no tools that code could call.

use sandboxrun_api::WorkspaceImage;
use sandboxrun_api::image::ImageRef;
use sandboxrun_client::{PolicySummary, RuntimeSummary};

pub struct Offer {
    pub policy: PolicySummary,
    /// The conversation's workspace has this image, which only the server's operator can have chosen.
    pub image: Option<WorkspaceImage>,
}

impl Offer {
    /// Gives the runtimes of `run_code`, which has no workspace.
    pub fn script_runtimes(&self) -> impl Iterator<Item = &RuntimeSummary> {
        self.policy.runtimes.iter().filter(|runtime| !runtime.needs_image)
    }

    pub fn workspace_runtimes(&self) -> Vec<&RuntimeSummary> {
        match self.reference() {
            Some(image) => self.policy.runtimes.iter().filter(|runtime| runtime.allows(&image)).collect(),
            None => self.script_runtimes().collect(),
        }
    }

    fn reference(&self) -> Option<ImageRef> {
        self.image.as_ref()?.reference.parse().ok()
    }

    pub fn command_runtime(&self) -> Option<String> {
        let runtimes = self.workspace_runtimes();
        let named = |name: &str| runtimes.iter().find(|runtime| runtime.name == name);
        let shell = runtimes.iter().find(|runtime| runtime.extension == "sh");
        Some(named("dev").or(named("bash")).or(shell).or(runtimes.first())?.name.clone())
    }

    /// Chooses the first of the Python runtimes that have the most libraries.
    pub fn cell_runtime(&self) -> Option<String> {
        let python_runtimes = self.workspace_runtimes().into_iter().filter(|runtime| runtime.python);
        Some(python_runtimes.rev().max_by_key(|runtime| runtime.installed.len())?.name.clone())
    }

    /// Gives the answer of `list_runtimes`.
    pub fn into_summary(self) -> PolicySummary {
        let image = self.reference();
        let mut policy = PolicySummary { tool_calls: None, ..self.policy };

        policy
            .runtimes
            .retain(|runtime| !runtime.needs_image || image.as_ref().is_some_and(|image| runtime.allows(image)));
        for runtime in &mut policy.runtimes {
            runtime.allowed_images.clear();
        }
        policy
    }
}

#[cfg(test)]
mod tests {
    use sandboxrun_api::SandboxPolicy;
    use serde_json::json;

    use super::*;

    fn offer(image: Option<&str>) -> Offer {
        let runtimes = json!([
            {"name": "other", "allowedImages": ["example.com/other/"], "command": ["python"], "extension": "py"},
            {"name": "task", "allowedImages": ["example.com/evals/"], "command": ["bash"], "extension": "sh"},
            {"name": "python", "image": "python", "command": ["python"], "extension": "py"},
        ]);
        let policy = PolicySummary::of(
            &sandboxrun_fixtures::policy::<SandboxPolicy>(&json!({"runtimes": runtimes, "toolCalls": {}})).spec,
        );
        Offer {
            policy,
            image: image.map(|image| WorkspaceImage { reference: image.into(), ..WorkspaceImage::default() }),
        }
    }

    fn listed(offer: Offer) -> Vec<String> {
        let summary = offer.into_summary();
        assert!(summary.tool_calls.is_none() && !json!(summary).to_string().contains("example.com"));
        summary.runtimes.into_iter().map(|runtime| runtime.name).collect()
    }

    #[test]
    fn a_runtime_without_an_image_is_neither_listed_nor_chosen() {
        let offer = offer(None);
        assert_eq!(offer.command_runtime().as_deref(), Some("python"));
        assert_eq!(offer.cell_runtime().as_deref(), Some("python"));
        assert_eq!(listed(offer), ["python"]);
    }

    #[test]
    fn in_a_workspace_with_an_image_only_runtimes_that_allow_it_are_chosen() {
        let offer = offer(Some("example.com/evals/flask:1"));
        assert_eq!(offer.command_runtime().as_deref(), Some("task"));
        assert_eq!(offer.cell_runtime(), None);
        assert_eq!(listed(offer), ["task", "python"]);
    }
}
