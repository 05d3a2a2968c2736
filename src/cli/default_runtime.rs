//! Chooses the runtime of a run that names none, by its image and its script's extension.

use anyhow::{Context, Result, bail, ensure};
use sandboxrun_api::image::ImageRef;
use sandboxrun_api::{RunSpec, SandboxWorkspace};
use sandboxrun_client::workspace::image_of;
use sandboxrun_client::{Client, PolicySummary, RuntimeSummary};

/// `known` is the run's workspace, if that has been read already.
pub async fn choose(
    client: &Client,
    spec: &RunSpec,
    known: Option<&SandboxWorkspace>,
    extension: Option<&str>,
) -> Result<String> {
    let extension = extension.map(str::to_ascii_lowercase);
    let Some(image) = image(client, spec, known).await else {
        return match extension {
            Some(extension) => for_extension(&extension, client, spec.policy()).await,
            None => Ok("python".to_owned()),
        };
    };

    let image = image.parse()?;
    let policy = client.policy_summary(spec.policy()).await;
    let policy = policy.context("no runtime is known for the image; give --runtime")?;
    for_image(&image, &policy, extension.as_deref(), spec.notebook)
}

async fn image(client: &Client, spec: &RunSpec, known: Option<&SandboxWorkspace>) -> Option<String> {
    let image_in = |workspace: &SandboxWorkspace| image_of(workspace).map(String::from);
    match (&spec.image, known) {
        (Some(image), _) => Some(image.clone()),
        (None, Some(workspace)) => image_in(workspace),
        // If the workspace is missing, the controller denies the run and says so.
        (None, None) => image_in(&client.workspace(&spec.workspace.as_ref()?.name).await.ok()?),
    }
}

fn for_image(image: &ImageRef, policy: &PolicySummary, extension: Option<&str>, is_cell: bool) -> Result<String> {
    let runs_script = |runtime: &RuntimeSummary| {
        extension.is_none_or(|given| [given, base_extension(given)].contains(&&*runtime.extension.to_ascii_lowercase()))
    };
    let runtime = policy.runtime_for(image, |runtime| runs_script(runtime) && (runtime.python || !is_cell));
    let runtime = runtime.context("the policy has no runtime")?;

    ensure!(
        runs_script(runtime) || !runtime.allows(image),
        "no runtime for .{} allows the image {image}; give the script with --file and start it with --command",
        extension.unwrap_or_default()
    );
    Ok(runtime.name.clone())
}

/// If several runtimes have the extension, the one with the usual name is preferred. That name is also used if the
/// policy cannot be read.
async fn for_extension(extension: &str, client: &Client, policy: &str) -> Result<String> {
    let base_extension = base_extension(extension);
    let usual_name = usual_runtime(base_extension);

    let mut runtimes = match (client.policy_summary(policy).await, usual_name) {
        (Ok(summary), _) => summary.runtimes,
        (Err(_), Some(name)) => return Ok(name.to_owned()),
        (Err(error), None) => {
            return Err(error.context(format!("no runtime is known for .{extension}; give --runtime")));
        }
    };
    runtimes.retain(|runtime| !runtime.needs_image);
    ensure!(!runtimes.is_empty(), "no runtime of policy {policy:?} has an image of its own; give --image");

    let by_extension = |wanted| runtimes.iter().find(|runtime| runtime.extension.eq_ignore_ascii_case(wanted));
    let for_this_variant = by_extension(extension).filter(|_| base_extension != extension);
    let by_name = runtimes.iter().find(|runtime| Some(&*runtime.name) == usual_name);
    if let Some(runtime) = for_this_variant.or(by_name).or(by_extension(base_extension)) {
        return Ok(runtime.name.clone());
    }

    let names: Vec<_> = runtimes.iter().map(|runtime| runtime.name.as_str()).collect();
    bail!("policy {policy:?} has no runtime for .{extension}; give --runtime with one of {}", names.join(", "))
}

/// Node tells a module from a script by its content, so a runtime for .js can run both.
fn base_extension(extension: &str) -> &str {
    match extension {
        "mjs" | "cjs" => "js",
        "bash" => "sh",
        other => other,
    }
}

fn usual_runtime(extension: &str) -> Option<&'static str> {
    match extension {
        "py" => Some("python"),
        "sh" => Some("bash"),
        "js" => Some("node"),
        "ts" => Some("typescript"),
        "c" => Some("c"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use sandboxrun_api::SandboxPolicy;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_script_never_goes_to_another_language_because_of_its_image() {
        let runtimes = json!([
            {"name": "task", "allowedImages": ["example.com/"], "command": ["bash"], "extension": "sh"},
            {"name": "task-python", "allowedImages": ["example.com/a"], "command": ["python"], "extension": "py"},
        ]);
        let policy =
            PolicySummary::of(&sandboxrun_fixtures::policy::<SandboxPolicy>(&json!({"runtimes": runtimes})).spec);
        let choose = |image: &str, extension, is_cell| for_image(&image.parse().unwrap(), &policy, extension, is_cell);

        assert_eq!(choose("example.com/a", None, false).unwrap(), "task");
        assert_eq!(choose("example.com/a", Some("py"), false).unwrap(), "task-python");
        assert_eq!(choose("example.com/a", None, true).unwrap(), "task-python");
        assert!(choose("example.com/b", Some("py"), false).unwrap_err().to_string().contains("no runtime for .py"));
        assert_eq!(choose("example.org/denied", Some("py"), false).unwrap(), "task");
    }
}
