//! The audit log: one JSON line on standard output at a run's dispatch, one at its end, one for each call to a tool
//! and each reply, and one for each write to a workspace and each deletion of one. It never holds code or output.

use std::io::Write;

use kube::api::ObjectMeta;
use sandboxrun_api::plan::{PolicyRevision, content};
use sandboxrun_api::{Reason, RunSpec, labels};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// What stays the same about a run. The hashes are taken while its payload is at hand.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    requester: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    caller: Option<String>,
    policy: String,
    runtime: String,
    /// The image that the run brought, as it named it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    image: Option<String>,
    code_sha256: String,
    inputs_sha256: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    workspace: Option<String>,
}

impl Subject {
    /// `spec` must still have its payload.
    pub fn of(meta: &ObjectMeta, spec: &RunSpec) -> Self {
        let RunSpec { command, args, stdin, stdin_base64, env, files, packages, .. } = spec;
        let code = content::code(spec).ok().flatten().unwrap_or_else(|| json!(command).to_string().into_bytes());
        let inputs = json!([args, stdin, stdin_base64, env, files, packages]).to_string();
        Self {
            uid: meta.uid.clone().unwrap_or_default(),
            namespace: meta.namespace.clone().unwrap_or_default(),
            name: meta.name.clone().unwrap_or_default(),
            requester: spec.requester.clone(),
            caller: meta.annotations.as_ref().and_then(|notes| notes.get(labels::CALLER)).cloned(),
            policy: spec.policy().to_owned(),
            runtime: spec.runtime.clone(),
            image: spec.image.clone(),
            code_sha256: hex::encode(Sha256::digest(code)),
            inputs_sha256: hex::encode(Sha256::digest(inputs)),
            workspace: spec.workspace.as_ref().map(|workspace| workspace.name.clone()),
        }
    }
}

/// `event` is `dispatch` or `end`.
pub fn record(
    event: &str,
    subject: &Subject,
    approver: Option<&str>,
    policy: Option<&PolicyRevision>,
    status: &sandboxrun_api::RunStatus,
) {
    let mut details = json!({
        "approver": approver,
        "policyGeneration": policy.map(|revision| revision.generation),
        "pod": status.sandbox.as_ref().map(|sandbox| &sandbox.pod),
        "imageID": status.sandbox.as_ref().map(|sandbox| &sandbox.image_id),
        "reason": status.reason,
        "exitCode": status.exit_code,
        "usage": status.usage,
    });
    if let Some(workspace) = &status.workspace {
        details["snapshotBefore"] = json!(workspace.before);
        details["snapshotAfter"] = json!(workspace.after);
    }
    write(event, subject, details);
}

/// Records the end of a run that was deleted while no controller was watching, and left its pod.
pub fn end_unseen(subject: &Subject, policy: &PolicyRevision, reason: Reason) {
    write("end", subject, json!({"policyGeneration": policy.generation, "reason": reason.as_str()}));
}

pub fn write(event: &str, subject: &impl Serialize, details: Value) {
    let parts = [json!({"audit": event, "time": jiff::Timestamp::now().to_string()}), json!(subject), details];
    let mut fields = serde_json::Map::new();
    for part in parts {
        if let Value::Object(own) = part {
            fields.extend(own);
        }
    }

    let line = ascii(&Value::Object(fields).to_string());
    if writeln!(std::io::stdout().lock(), "{line}").is_err() {
        tracing::error!("cannot write the audit log; exiting, since no run may go unrecorded");
        std::process::exit(1);
    }
}

/// Escapes all but printable ASCII, so that a name in a run cannot drive the terminal of whoever reads the log.
fn ascii(json: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ b' '..=b'~') => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_printable_ascii_and_the_same_json() {
        let value = json!({"runtime": "a\u{202e}\u{9b}\n😀\u{7f}"});
        let line = ascii(&value.to_string());
        assert!(line.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
        assert_eq!(serde_json::from_str::<Value>(&line).unwrap(), value);
    }
}
