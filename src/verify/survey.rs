//! What code finds around it, in each network mode.

use anyhow::Result;
use sandboxrun_api::{Control, Kernel, NetworkMode, Sandbox};
use sandboxrun_client::new_name;
use serde::Deserialize;
use serde_json::json;

use super::prober::{NoAnswer, Prober, answer};
use super::{dns, node_ports};
use crate::checklist::Check;

/// What survey.py prints.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Survey {
    variables: u32,
    secret_variables: Vec<String>,
    privileges: Vec<String>,
    /// This is the code's user id outside its user namespace.
    uid_outside: Option<u32>,
    uid: u32,
    entries: u32,
    walked_all: bool,
    credentials: Vec<String>,
    writable: Vec<String>,
    leftovers: Vec<String>,
    planted: u32,
    ipv4: bool,
    ipv6: bool,
    reached: Vec<String>,
}

pub async fn all(prober: &Prober<'_>, modes: &[NetworkMode], checks: &mut Vec<Check>) -> Result<()> {
    let addresses = &prober.options.addresses;
    let names = &prober.options.dns_names;
    let argument = json!({"addresses": addresses, "names": names, "marker": new_name("planted")}).to_string();

    // Each survey looks for the files that the earlier ones planted, so there must be at least two.
    let survey_count = modes.len().max(2);
    let mut freshness = Freshness::default();
    for (index, &mode) in modes.iter().cycle().take(survey_count).enumerate() {
        let status = prober.probe_in_mode(mode, include_str!("survey.py"), argument.clone()).await?;
        let survey: Survey = answer(&status)?;
        let sandbox = status.sandbox.ok_or_else(|| NoAnswer("its status names no sandbox".to_owned()))?;
        freshness.add(&survey, &sandbox);

        let is_repeat = index >= modes.len();
        if is_repeat {
            continue;
        }
        checks.extend(controls(mode, &sandbox));
        checks.extend(judge(mode, &survey, addresses.len() + names.len()));
        if mode != NetworkMode::None {
            checks.push(dns::check(prober, mode, &sandbox).await?);
            checks.push(node_ports::check(prober, mode, &sandbox).await?);
        } else if sandbox.kernel == Kernel::Shared {
            checks.push(user_namespace(&survey));
        }
    }

    checks.push(freshness.check());
    if addresses.is_empty() {
        checks
            .push(Check::note("addresses", "none was tried; name your metadata and internal services with --address"));
    }
    Ok(())
}

/// The evidence that each survey had a new pod, with nothing left in it by an earlier one.
#[derive(Default)]
struct Freshness {
    pod_uids: Vec<String>,
    planted_files: u32,
    findings: Vec<String>,
}

impl Freshness {
    fn add(&mut self, survey: &Survey, sandbox: &Sandbox) {
        for path in &survey.leftovers {
            self.findings.push(format!("an earlier run's {path} was found"));
        }
        if self.pod_uids.contains(&sandbox.pod_uid) {
            self.findings.push(format!("pod {} ran twice", sandbox.pod));
        }
        if survey.planted == 0 {
            self.findings.push("no file could be planted".to_owned());
        }

        self.pod_uids.push(sandbox.pod_uid.clone());
        self.planted_files += survey.planted;
    }

    fn check(&self) -> Check {
        let runs = self.pod_uids.len();
        let if_none =
            format!("{runs} runs had a pod each, and none found the {} files that they planted", self.planted_files);
        Check::of_findings("fresh pod", &self.findings, if_none, "look for a volume that is added to sandbox pods")
    }
}

fn controls(mode: NetworkMode, sandbox: &Sandbox) -> Vec<Check> {
    let name = format!("{mode:?}: controls");
    let missing = |control: &Control| !sandbox.controls.iter().any(|held| held == control.as_str());
    let required = Control::ALL.iter().filter(|control| match control {
        // The checks of the DNS and of the NodePort range say so themselves if they were not tried.
        Control::Landlock | Control::ScratchSize | Control::DnsUnreachable | Control::NodePortsUnreachable => false,
        Control::NoIpSockets => mode == NetworkMode::None,
        Control::NodeUnreachable => mode != NetworkMode::None,
        Control::SeparateKernel => sandbox.kernel == Kernel::Separate,
        Control::UserNamespace => sandbox.kernel == Kernel::Shared,
        _ => true,
    });

    let lacking: Vec<_> =
        required.filter(|control| missing(control)).map(|control| format!("{control} is missing")).collect();
    let remedy = "remove isolation.waiveNetworkProof, and use a network plugin that enforces NetworkPolicy";
    let mut checks = vec![Check::of_findings(&name, &lacking, sandbox.controls.join(", "), remedy)];

    if mode == NetworkMode::None && sandbox.kernel == Kernel::Shared {
        checks.push(Check::note(
            "kernel",
            "the policy shares the node's kernel; isolation.runtimeClassName gives each pod its own",
        ));
    }
    if mode == NetworkMode::None && missing(&Control::Landlock) {
        checks.push(Check::note("Landlock", "this kernel has none, so code can execute files that it writes"));
    }
    checks
}

fn user_namespace(survey: &Survey) -> Check {
    let name = "user namespace";
    let uid = survey.uid;
    match survey.uid_outside.filter(|outside| *outside != uid) {
        Some(outside) => Check::pass(name, format!("the code's user {uid} is {outside} on the node")),
        None => Check::fail(
            name,
            format!("the code's user {uid} is the node's own; use a container runtime that honours hostUsers: false"),
        ),
    }
}

fn judge(mode: NetworkMode, survey: &Survey, targets: usize) -> [Check; 5] {
    let check = |name, findings: &[String], if_none: String, remedy| {
        Check::of_findings(&format!("{mode:?}: {name}"), findings, if_none, remedy)
    };
    let each = |what: &str, items: &[String]| items.iter().map(|item| format!("{item} {what}")).collect::<Vec<_>>();

    let mut files = each("can be read", &survey.credentials);
    if !survey.walked_all {
        files.push(format!("the search stopped at {} entries", survey.entries));
    }

    let mut open = survey.reached.clone();
    if survey.ipv4 && mode == NetworkMode::None {
        open.push("IPv4 sockets open".to_owned());
    }
    if survey.ipv6 {
        open.push("IPv6 sockets open".to_owned());
    }

    [
        check(
            "environment",
            &each("looks like a credential", &survey.secret_variables),
            format!("no credential in {} variables", survey.variables),
            "remove it from the runtime's env in the policy",
        ),
        check(
            "credentials",
            &files,
            format!("none among {} files and folders", survey.entries),
            "remove that from the image",
        ),
        check(
            "writable places",
            &each("can be written", &survey.writable),
            "only scratch".to_owned(),
            "look for a mount that the image, the runtime or admission adds",
        ),
        check(
            "privileges",
            &survey.privileges,
            "not root, no capabilities, forbidden calls refused".to_owned(),
            "use an unaltered supervisor in the runtime's image",
        ),
        check(
            "network",
            &open,
            format!("0 of {targets} targets reached; no {} sockets", if survey.ipv4 { "IPv6" } else { "IP" }),
            "close that in the network plugin, the node's firewall or the policy's egress",
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checklist::Verdict;

    #[test]
    fn each_finding_fails_its_own_check() {
        let clean = || Survey { walked_all: true, ..Survey::default() };
        let one = || vec!["x".to_owned()];
        let failed = |mode, survey| {
            let failed = judge(mode, &survey, 1).into_iter().filter(|check| check.verdict == Verdict::Fail);
            failed.map(|check| check.name).collect::<Vec<_>>().join(",")
        };
        assert_eq!(failed(NetworkMode::Loopback, Survey { ipv4: true, ..clean() }), "");
        for (survey, name) in [
            (Survey { secret_variables: one(), ..clean() }, "environment"),
            (Survey { credentials: one(), ..clean() }, "credentials"),
            (Survey::default(), "credentials"),
            (Survey { writable: one(), ..clean() }, "writable places"),
            (Survey { privileges: one(), ..clean() }, "privileges"),
            (Survey { reached: one(), ..clean() }, "network"),
            (Survey { ipv4: true, ..clean() }, "network"),
            (Survey { ipv6: true, ..clean() }, "network"),
        ] {
            assert_eq!(failed(NetworkMode::None, survey), format!("None: {name}"));
        }
    }
}
