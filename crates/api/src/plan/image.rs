//! Which image a run gets: its runtime's, its own or its workspace's.

use super::Denial;
use crate::image::ImageRef;
use crate::{PolicySpec, RunSpec, Runtime, WorkspaceImage};

/// Returns the image that the run brings, or `None` if it gets its runtime's.
pub(super) fn own_image(
    run: &RunSpec,
    runtime: &Runtime,
    policy: &PolicySpec,
    of_workspace: Option<&WorkspaceImage>,
) -> Result<Option<ImageRef>, Denial> {
    let asked: Option<ImageRef> = run.image.as_deref().map(str::parse).transpose()?;
    let kept: Option<ImageRef> = of_workspace.map(|image| image.reference.parse()).transpose()?;
    if let (Some(asked), Some(kept)) = (&asked, &kept)
        && !asked.is_or_led_to(kept)
    {
        return Err(Denial::OtherImage { kept: kept.to_string() });
    }

    let Some(image) = kept.or(asked) else { return Ok(None) };
    if !runtime.allows(&image) {
        return Err(not_allowed(&image, run.policy(), policy, Some(runtime)));
    }
    Ok(Some(image))
}

/// These rules hold for a run that has no workspace, or one without an image.
pub(super) fn check_without_workspace_image(
    run: &RunSpec,
    runtime: &Runtime,
    policy: &PolicySpec,
    image: Option<&ImageRef>,
) -> Result<(), Denial> {
    match image {
        None if runtime.image.is_empty() => Err(Denial::NoImage { runtime: runtime.name.clone() }),
        Some(image) if policy.approval.required && !image.has_digest() => {
            Err(Denial::NoDigest { policy: run.policy().into() })
        }
        _ => Ok(()),
    }
}

/// Returns the first runtime of the policy `name` that allows the image.
pub fn runtime_for<'a>(image: &ImageRef, name: &str, policy: &'a PolicySpec) -> Result<&'a Runtime, Denial> {
    let found = policy.runtimes.iter().find(|runtime| runtime.allows(image));
    found.ok_or_else(|| not_allowed(image, name, policy, None))
}

fn not_allowed(image: &ImageRef, name: &str, policy: &PolicySpec, chosen: Option<&Runtime>) -> Denial {
    let other = policy.runtimes.iter().find(|runtime| runtime.allows(image));
    let entries: Vec<_> = policy.runtimes.iter().flat_map(|runtime| &runtime.allowed_images).take(8).collect();
    let remedy = match other {
        Some(other) => format!("set spec.runtime to {}", other.name),
        None if entries.is_empty() => "add its repository to a runtime's allowedImages".into(),
        None => format!("use an image of {entries:?}, or add its repository to a runtime's allowedImages"),
    };
    let refuser = match chosen {
        Some(runtime) => format!("runtime {:?} of policy {name:?}", runtime.name),
        None => format!("policy {name:?}"),
    };
    Denial::ImageNotAllowed { refuser, image: image.to_string(), remedy }
}
