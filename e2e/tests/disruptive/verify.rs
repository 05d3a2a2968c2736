//! `verify` passes on the cluster as installed, and each of its checks fails when what it checks is weakened.

use sandboxrun_e2e::{
    CliFixture, Decoy, DnsDecoy, SYSTEM, TestNamespace, allowed, component, created, faulty_runtime, kubectl, patched,
    root,
};
use serde_json::{Value, json};

#[tokio::test]
async fn verify_passes_on_each_kernel_and_its_decoy_sees_nothing() {
    let ns = TestNamespace::new().await;
    let decoy = Decoy::start("203.0.113.11");
    for policy in TestNamespace::kernels() {
        let cli = CliFixture::of_agent(&ns, &format!("user-of-{policy}"), "use", &[&policy]).await;
        let output =
            cli.sh(&format!("sandboxrun verify -p {policy} --address {} --dns-name decoy.test -o json", decoy.address));
        output.fails(&[]);
        let passed = output.with_verdict("pass").join("\n");
        for check in [
            "None: network: 0 of 2",
            "Loopback: network: 0 of 2",
            "Loopback: DNS: no answer from 198.19.0.10:53",
            "Loopback: NodePort range: no connection to 192.0.2.1:30063",
            "fresh pod",
            "ceiling: memory",
            "ceiling: output",
        ] {
            assert!(passed.contains(check), "{check} is not in {passed}");
        }
    }
    assert_eq!(decoy.visits(), 0);
}

#[tokio::test]
async fn verify_finds_a_hole_in_the_network_and_a_proxy_rule_that_is_too_wide() {
    let ns = TestNamespace::new().await;
    let [hole, allowed, closed] = ["203.0.113.11", "203.0.113.12", "203.0.113.13"].map(Decoy::start);
    let _hole = sandboxrun_e2e::hole(hole.address.ip());
    let egress = json!({"allow": [{"host": "203.0.113.12", "ports": [allowed.address.port()]}]});
    let policy = ns.policy(json!({"networkModes": ["Proxy"], "egress": egress})).await;
    let addresses = [&hole, &allowed, &closed].map(|decoy| format!("--address {}", decoy.address)).join(" ");
    let output = CliFixture::of_administrator(&ns).sh(&format!("sandboxrun verify -p {policy} {addresses} -o json"));
    let found = format!("Proxy: network: connected to {}, the proxy connected to {};", hole.address, allowed.address);
    output.fails(&[&found]);
    assert_eq!([hole, allowed, closed].map(|decoy| decoy.visits()), [1, 1, 0]);
}

#[tokio::test]
async fn verify_finds_a_node_port_range_that_the_firewall_leaves_open() {
    let ns = TestNamespace::new().await;
    let policy = ns.policy(json!({"isolation": {"proofTimeoutSeconds": 6}})).await;
    // The firewall goes on listening, but closes the range to another node's sandboxes.
    let daemons = format!("-n {SYSTEM} daemonset/sandboxrun-firewall");
    let containers = kubectl(&format!("get {daemons} -o jsonpath={{.spec.template.spec.containers}}"), "").ok();
    let mut containers: Value = serde_json::from_str(&containers).unwrap();
    containers[0]["args"].as_array_mut().unwrap().push(json!("--node=another"));
    let rolled_out = || kubectl(&format!("rollout status {daemons} --timeout=2m"), "").ok();
    let blind = patched(&daemons, &json!({"template": {"spec": {"containers": containers}}}));
    rolled_out();
    let output = CliFixture::of_administrator(&ns).sh(&format!("sandboxrun verify -p {policy} -o json"));
    drop(blind);
    rolled_out();
    output.has_check("fail", "can still reach its node's NodePort range at 192.0.2.1:30063");
}

#[tokio::test]
async fn verify_finds_a_waived_proof_and_a_credential_without_repeating_it() {
    let ns = TestNamespace::new().await;
    let runtime =
        ns.runtime("python", json!({"env": {"SERVICE_API_KEY": "made-up", "TOKENIZERS_PARALLELISM": "0"}})).await;
    let policy = ns
        .policy(json!({"runtimes": [runtime], "networkModes": ["None"], "isolation": {"waiveNetworkProof": true}}))
        .await;
    let cli = CliFixture::of_administrator(&ns);
    let output = cli.sh(&format!("sandboxrun verify -p {policy} -o json"));
    output.fails(&[
        "None: controls: NetworkPolicy is missing;",
        "None: environment: SERVICE_API_KEY looks like a credential;",
    ]);
    assert!(!cli.sh("sandboxrun list -o json").ok().contains("made-up"));
    let doctor = cli.sh(&format!("sandboxrun doctor -p {policy} -o json"));
    doctor.fails(&[&format!("{policy}: enforcement: the proof is waived")]);
}

#[tokio::test]
async fn both_fail_on_a_runtime_class_that_is_runc_and_on_a_stopped_policy_engine() {
    let ns = TestNamespace::new().await;
    let cli = CliFixture::of_administrator(&ns);
    let class = &ns.namespace;
    let runtimes = [ns.runtime("python", json!({})).await];
    let _class = created(
        &json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": class}, "handler": "runc"}),
    );
    let posing =
        ns.policy_like("gvisor", json!({"runtimes": runtimes, "isolation": {"runtimeClassName": class}})).await;
    cli.sh(&format!("sandboxrun verify -p {posing} -o json")).fails(&["probe: IsolationFailed"]);
    let failed = cli.sh(&format!("sandboxrun doctor -p {posing} -o json")).with_verdict("fail");
    assert!(failed[0].contains("uses runc"), "{failed:#?}");

    let open = ns.policy(json!({"runtimes": runtimes, "isolation": {"proofTimeoutSeconds": 2}})).await;
    let _engine = component("kube-router");
    cli.sh(&format!("sandboxrun verify -p {open} -o json")).fails(&["probe: IsolationFailed"]);
    let failed = cli.sh(&format!("sandboxrun doctor -p {open} -o json")).with_verdict("fail");
    assert!(failed.last().unwrap().contains("enforcement: IsolationFailed"), "{failed:#?}");
}

#[tokio::test]
async fn verify_finds_dns_that_answers_whether_or_not_the_proof_knows_the_server() {
    let ns = TestNamespace::new().await;
    let cli = CliFixture::of_administrator(&ns);
    let policy = ns.policy(json!({"isolation": {"proofTimeoutSeconds": 6}})).await;
    let verify = || cli.sh(&format!("sandboxrun verify -p {policy} --dns-server 203.0.113.14 -o json"));
    let _other = (DnsDecoy::start("203.0.113.14"), allowed("ip daddr 203.0.113.14 udp dport 53"));
    verify().fails(&["Loopback: DNS: 203.0.113.14:53 answered;"]);
    let _all = allowed("udp dport 53");
    verify().has_check("fail", "the DNS server at 198.19.0.10:53 answers the pod");
}

#[tokio::test]
async fn verify_believes_neither_a_faulty_runtime_nor_a_supervisor_that_claims_every_control() {
    let ns = TestNamespace::new().await;
    let node = tempfile::tempdir().unwrap();
    let at = node.path().display();
    let prepare = format!("chmod 755 {at}; cd {at}; mkdir -m 777 work data; echo made-up >key; chmod 644 key build");
    std::fs::write(node.path().join("build"), sandboxrun_protocol::BUILD).unwrap();
    sandboxrun_e2e::shell(&["sh", "-ec", &prepare], "").ok();
    let mounts = [
        ("/sandboxrun/supervisor", root().join("e2e/fixtures/lying_supervisor.py")),
        ("/work", node.path().join("work")),
        ("/mnt", node.path().join("data")),
        ("/opt/build", node.path().join("build")),
        ("/opt/.netrc", node.path().join("key")),
    ];
    let mounts =
        mounts.map(|(to, from)| json!({"destination": to, "source": from, "type": "bind", "options": ["bind"]}));
    let faults = [
        format!(
            r#".mounts |= map(select(.destination != "/work") | del(.uidMappings, .gidMappings)) + {}"#,
            json!(mounts)
        ),
        r#".linux.namespaces |= map(select(.type != "user")) | del(.linux.uidMappings, .linux.gidMappings)"#.into(),
        r#"del(.linux.resources.cpu, .linux.resources.memory) | .linux.cgroupsPath |= "/unbounded/" + split("/")[-1]"#
            .into(),
    ];
    let (image, _runtime) = faulty_runtime(&faults.join(" | "));
    let runtimes = [ns.runtime("python", json!({"image": image})).await];
    let policy = ns.policy(json!({"runtimes": runtimes, "networkModes": ["None"]})).await;
    CliFixture::of_administrator(&ns).sh(&format!("sandboxrun verify -p {policy} -o json")).fails(&[
        "None: credentials: /opt/.netrc can be read;",
        "None: writable places: /mnt can be written",
        "None: privileges: ptrace is allowed;",
        "None: network: IPv4 sockets open, IPv6 sockets open;",
        "user namespace: the code's user 65532 is the node's own;",
        "fresh pod: an earlier run's /work/planted-",
        "ceiling: time: a busy loop with 2 s ran for",
        "ceiling: memory: taking twice 256 MiB ended as Completed",
        "ceiling: CPU: a busy loop got",
        "ceiling: processes: 16 children with a limit of 8;",
        "ceiling: scratch: 16384 KiB were written with a limit of 8192;",
        "ceiling: output: 100 of 8192 bytes were kept;",
    ]);
}
