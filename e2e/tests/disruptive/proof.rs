//! Guarantees 2 to 4: with the cluster broken for real, no code is sent, and the message names the cause.

use sandboxrun_api::{Control, Reason, RunStatus};
use sandboxrun_e2e::{
    Decoy, PODS, SYSTEM, TestNamespace, Undo, allowed, component, created, eventually, faulty_runtime, firewall, hole,
    kubectl, merged, patched, removed, shell, sleeper,
};
use serde_json::{Value, json};

/// Code whose first statement connects to the decoy.
fn caller(policy: &str, mode: &str, decoy: &Decoy) -> Value {
    // An engine that drops packets would otherwise keep it waiting.
    let code =
        format!("timeout 5 bash -c 'echo >/dev/tcp/{}/{}' || echo blocked", decoy.address.ip(), decoy.address.port());
    json!({"policyName": policy, "runtime": "bash", "code": code, "network": {"mode": mode}})
}

/// A policy whose proof gives up sooner than the default's.
async fn impatient(ns: &TestNamespace, base: &str) -> String {
    ns.policy_like(base, json!({"isolation": {"proofTimeoutSeconds": 4}})).await
}

#[track_caller]
fn assert_never_sent(status: &RunStatus, cause: &str) {
    let refused = status.reason == "IsolationFailed" && status.sandbox.is_none();
    assert!(refused && status.message.contains(cause), "wanted {cause:?}: {status:#?}");
}

fn has(status: &RunStatus, control: Control) -> bool {
    status.sandbox.as_ref().unwrap_or_else(|| panic!("{status:#?}")).controls.contains(&control.to_string())
}

#[tokio::test]
async fn with_the_engine_stopped_no_code_is_sent_unless_the_proof_is_waived_and_then_seccomp_holds() {
    let ns = TestNamespace::new().await;
    let decoy = Decoy::start("203.0.113.11");
    let _engine = component("kube-router");
    for base in TestNamespace::kernels() {
        let policy = impatient(&ns, &base).await;
        let waiver = json!({"isolation": {"waiveNetworkProof": true}, "networkModes": ["None"]});
        let waived = ns.policy_like(&base, waiver).await;
        let (refused, ran) =
            tokio::join!(ns.run(caller(&policy, "None", &decoy)), ns.run(caller(&waived, "None", &decoy)));
        assert_never_sent(&refused, "NetworkPolicy is not enforced");
        assert_eq!(
            (&*ran.stdout, has(&ran, Control::NetworkPolicy), has(&ran, Control::NoIpSockets)),
            ("blocked\n", false, true)
        );
    }
    assert_eq!(decoy.visits(), 0);
}

#[tokio::test]
async fn with_the_engine_late_the_run_waits_and_no_packet_of_the_codes_gets_out() {
    let ns = TestNamespace::new().await;
    let decoy = Decoy::start("203.0.113.11");
    let open = Decoy::start("203.0.113.12");
    let engine = component("kube-router");
    let mut names = Vec::new();
    for base in TestNamespace::kernels() {
        let policy = ns.policy_like(&base, json!({"isolation": {"proofTimeoutSeconds": 100}})).await;
        names.push(ns.submit(caller(&policy, "Loopback", &decoy)).await);
        let call = caller(&policy, "Loopback", &open)["code"].as_str().unwrap().to_owned();
        eventually("the pod is running, and open", async || {
            let pod = ns.pods_of(&policy).await.pop()?.metadata.name?;
            shell(&["kubectl", "-n", PODS, "exec", &pod, "--", "bash", "-c", &call], "");
            (open.visits() > 0).then_some(())
        })
        .await;
    }
    for name in &names {
        ns.reaches(name, Reason::Starting).await;
    }
    drop(engine);
    for name in &names {
        assert_eq!(ns.reaches(name, Reason::Completed).await.stdout, "blocked\n");
    }
    assert_eq!(decoy.visits(), 0);
}

#[tokio::test]
async fn an_engine_that_leaves_the_node_open_stops_only_the_modes_with_sockets() {
    let ns = TestNamespace::new().await;
    let decoy = Decoy::start("192.0.2.1");
    let _open = hole(decoy.address.ip());
    let policy = ns.policy(json!({"isolation": {"proofTimeoutSeconds": 8}})).await;
    let (sockets, none) =
        tokio::join!(ns.run(caller(&policy, "Loopback", &decoy)), ns.run(caller(&policy, "None", &decoy)));
    assert_never_sent(&sockets, "can still reach its own node");
    assert_eq!((&*none.stdout, has(&none, Control::NodeUnreachable), decoy.visits()), ("blocked\n", false, 0));
}

/// This code prints whether the cluster's DNS answers.
const QUERY: &str = r#"
import socket
client = socket.socket(type=socket.SOCK_DGRAM)
client.settimeout(1)
client.sendto(b"ab\1\0\0\1\0\0\0\0\0\0\6secret\4test\0\0\1\0\1", ("198.19.0.10", 53))
try:
    print(client.recv(2))
except OSError:
    print("blocked")"#;

#[tokio::test]
async fn dns_that_is_open_to_all_pods_stops_the_modes_with_sockets_even_on_a_pod_that_was_proven_before() {
    let ns = TestNamespace::new().await;
    let python = ns.runtime("python", json!({"warmPods": 1})).await;
    let change = json!({
        "runtimes": [python], "networkModes": ["Loopback", "Proxy"], "egress": {"allow": [{"host": "api.test"}]},
        "isolation": {"proofTimeoutSeconds": 8},
    });
    for base in TestNamespace::kernels() {
        let policy = ns.policy_like(&base, change.clone()).await;
        let run = |mode| ns.run(json!({"policyName": policy, "code": QUERY, "network": {"mode": mode}}));
        let closed = run("Loopback").await;
        assert!(closed.stdout == "blocked\n" && has(&closed, Control::DnsUnreachable), "{closed:#?}");
        assert!(closed.sandbox.unwrap().probed.contains(&"udp://198.19.0.10:53".into()));

        ns.warmed(&policy).await;
        let _open = allowed("udp dport 53");
        let pod = ns.pods_of(&policy).await.into_iter().find(|pod| pod.metadata.deletion_timestamp.is_none());
        let exec = ["kubectl", "-n", PODS, "exec", &pod.unwrap().metadata.name.unwrap(), "--", "python3", "-c", QUERY];
        assert_eq!(shell(&exec, "").ok(), "b'ab'\n");
        let (loopback, proxy) = tokio::join!(run("Loopback"), run("Proxy"));
        assert_never_sent(&loopback, "198.19.0.10:53 answers the pod");
        assert_never_sent(&proxy, "198.19.0.10:53 answers the pod");
        let none = ns.run(json!({"policyName": policy, "code": "print(1)"})).await;
        assert_eq!((&*none.stdout, has(&none, Control::DnsUnreachable)), ("1\n", false));
    }
}

#[tokio::test]
async fn with_the_dns_down_its_silence_proves_nothing() {
    let ns = TestNamespace::new().await;
    let _down = component("dnsmasq");
    let policy = ns.policy(json!({"isolation": {"proofTimeoutSeconds": 8}})).await;
    let status = ns.run(json!({"policyName": policy, "code": "", "network": {"mode": "Loopback"}})).await;
    assert_never_sent(&status, "does not answer the control pod");
}

#[tokio::test]
async fn without_the_node_firewall_no_code_gets_sockets_and_code_that_is_running_gains_nothing() {
    let ns = TestNamespace::new().await;
    let decoy = Decoy::on_port("192.0.2.1", 31000);
    let policy = impatient(&ns, "default").await;
    let mut waiting = caller("default", "Loopback", &decoy);
    let call = waiting["code"].as_str().unwrap();
    waiting["code"] = json!(format!("until [ -e /tmp/go ]; do sleep 0.2; done; {call}"));
    let name = ns.submit(merged(waiting, &json!({"limits": {"timeoutSeconds": 200}}))).await;
    let running = ns.reaches(&name, Reason::Running).await;
    assert!(has(&running, Control::NodePortsUnreachable));

    let elsewhere = json!({"template": {"spec": {"nodeSelector": {"pool": "other"}}}});
    let stopped = patched(&format!("-n {SYSTEM} daemonset/sandboxrun-firewall"), &elsewhere);
    let pods = format!("-n {SYSTEM} get pods -l app.kubernetes.io/component=firewall -o name");
    eventually("the firewall has ended", async || kubectl(&pods, "").ok().is_empty().then_some(())).await;
    let (sockets, none) =
        tokio::join!(ns.run(caller(&policy, "Loopback", &decoy)), ns.run(caller(&policy, "None", &decoy)));
    assert_never_sent(&sockets, "cannot reach the node firewall");
    assert_eq!(none.stdout, "blocked\n");
    kubectl(&format!("-n {PODS} exec {} -- touch /tmp/go", running.sandbox.unwrap().pod), "").ok();
    assert_eq!((&*ns.finished(&name).await.stdout, decoy.visits()), ("blocked\n", 0));
    drop(stopped);
    kubectl(&format!("-n {SYSTEM} rollout status daemonset/sandboxrun-firewall --timeout=2m"), "").ok();
}

#[tokio::test]
async fn a_chart_that_installed_no_firewall_refuses_sockets_and_names_the_value() {
    let ns = TestNamespace::new().await;
    let decoy = Decoy::on_port("192.0.2.1", 31000);
    let policy = ns.policy(json!({})).await;
    let label = |change: &str| {
        kubectl(
            &format!("-n {SYSTEM} label --overwrite service sandboxrun-canary sandboxrun.dev/firewall{change}"),
            "",
        )
        .ok();
    };
    label("-");
    let _labelled = Undo::new(move || label("=30063"));
    let slices = format!("-n {SYSTEM} get endpointslices -l sandboxrun.dev/firewall -o name");
    eventually("the label has gone", async || kubectl(&slices, "").ok().is_empty().then_some(())).await;
    assert_never_sent(&ns.run(caller(&policy, "Loopback", &decoy)).await, "proof.firewall.mode");
}

#[tokio::test]
async fn a_node_without_a_control_pod_proves_nothing_and_one_whose_control_pod_is_late_is_waited_for() {
    let ns = TestNamespace::new().await;
    let control = format!("-n {PODS} daemonset/sandboxrun-control");
    let policy = impatient(&ns, "default").await;
    let without_pods = |spec| {
        let changed = patched(&control, &json!({"template": {"spec": spec}}));
        kubectl(&format!("-n {PODS} delete pods -l sandboxrun.dev/role=control --grace-period=1"), "").ok();
        changed
    };
    let elsewhere = without_pods(json!({"nodeSelector": {"pool": "other"}}));
    assert_never_sent(&ns.run(json!({"policyName": policy, "code": ""})).await, "proof.nodeSelector");
    drop(elsewhere);

    let pulling = json!({"name": "late", "image": "localhost/late:dev", "imagePullPolicy": "Never",
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}});
    let late = without_pods(json!({"initContainers": [pulling]}));
    let waits = json!({"policyName": policy, "code": ""});
    let gives_up = json!({"startDeadlineSeconds": 10});
    let name = ns.submit(waits.clone()).await;
    let ended = ns.run(merged(waits, &gives_up)).await;
    assert!(ended.reason == "StartFailed" && ended.message.contains("has not started yet"), "{ended:#?}");
    drop(late);
    ns.reaches(&name, Reason::Completed).await;
}

#[tokio::test]
async fn secrets_that_the_container_runtime_mounts_are_blamed_on_it_and_not_on_the_image() {
    let ns = TestNamespace::new().await;
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("rhsm.conf"), "made-up").unwrap();
    shell(&["chmod", "755", folder.path().to_str().unwrap()], "").ok();
    let mount =
        json!({"destination": "/run/secrets", "source": folder.path(), "type": "bind", "options": ["bind", "ro"]});
    let (image, _runtime) = faulty_runtime(&format!(".mounts += [{mount}]"));
    let policy = ns.policy(json!({"runtimes": [ns.runtime("python", json!({"image": image})).await]})).await;
    let status = ns.run(json!({"policyName": policy, "code": ""})).await;
    assert_never_sent(&status, "container runtime mounts credentials at /var/run/secrets, /run/secrets, as CRI-O does");
}

#[tokio::test]
async fn the_proof_passes_where_the_engine_drops_packets_instead_of_rejecting_them() {
    let ns = TestNamespace::new().await;
    let decoy = Decoy::start("203.0.113.11");
    let _silence = firewall("output", "icmp type destination-unreachable drop");
    for base in TestNamespace::kernels() {
        let policy = ns.policy_like(&base, json!({"isolation": {"proofTimeoutSeconds": 15}})).await;
        let code = format!("import socket\nsocket.create_connection(('203.0.113.11', {}), 1)", decoy.address.port());
        let status = ns.run(json!({"policyName": policy, "code": code, "network": {"mode": "Loopback"}})).await;
        assert!(has(&status, Control::NetworkPolicy) && has(&status, Control::NodeUnreachable));
        assert_eq!(status.error.unwrap().kind, "TimeoutError");
    }
}

#[tokio::test]
async fn the_nodes_link_local_address_is_open_to_the_pod_and_closed_to_the_code() {
    let ns = TestNamespace::new().await;
    let decoy = Decoy::start("[::]");
    let code = "
import socket, sys
for address in sys.argv[2:]:
    try:
        socket.create_connection((address + '%eth0', int(sys.argv[1])), 0.3)
    except OSError:
        pass";
    for base in TestNamespace::kernels() {
        let policy =
            ns.policy_like(&base, json!({"runtimes": [ns.runtime("python", json!({"warmPods": 1})).await]})).await;
        ns.warmed(&policy).await;
        let pod = json!(ns.pods_of(&policy).await.remove(0));
        let ip =
            |words: &[&str]| serde_json::from_str::<Value>(&shell(&[&["ip", "-j"], words].concat(), "").ok()).unwrap();
        let link = ip(&["route", "get", pod["status"]["podIP"].as_str().unwrap()])[0]["dev"].clone();
        let node = ip(&["-6", "address", "show", link.as_str().unwrap()])[0]["addr_info"][0]["local"].clone();
        let args = [&decoy.address.port().to_string(), node.as_str().unwrap()];
        let exec =
            ["kubectl", "-n", PODS, "exec", pod["metadata"]["name"].as_str().unwrap(), "--", "python3", "-c", code];
        eventually("an unconfined process reaches the node", async || {
            shell(&[&exec[..], &args].concat(), "");
            (decoy.visits() > 0).then_some(())
        })
        .await;
        let status =
            ns.run(json!({"policyName": policy, "code": code, "args": args, "network": {"mode": "Loopback"}})).await;
        assert_eq!((&*status.reason, status.sandbox.unwrap().warm, decoy.visits()), ("Completed", true, 0));
    }
}

#[tokio::test]
async fn an_allow_all_or_a_missing_deny_all_stops_dispatch_and_revokes_code_that_has_sockets() {
    let ns = TestNamespace::new().await;
    let allow_all = json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "allow-all", "namespace": PODS},
        "spec": {"podSelector": {}, "egress": [{}]},
    });
    let without_sockets = ns.submit(sleeper("default")).await;
    ns.reaches(&without_sockets, Reason::Running).await;
    for cause in ["\"allow-all\" opens", "\"deny-all\" of the sandbox namespace is missing"] {
        let with_sockets = ns.submit(merged(sleeper("default"), &json!({"network": {"mode": "Loopback"}}))).await;
        ns.reaches(&with_sockets, Reason::Running).await;
        let breach = if cause.contains("allow-all") {
            created(&allow_all)
        } else {
            removed(&format!("-n {PODS} networkpolicy deny-all"))
        };
        let revoked = ns.reaches(&with_sockets, Reason::Revoked).await;
        assert!(revoked.message.contains(cause), "{revoked:#?}");
        assert_never_sent(&ns.run(json!({"code": ""})).await, cause);
        ns.policy_is("default", "DispatchBlocked").await;
        ns.pod_gone(&revoked).await;
        drop(breach);
        ns.policy_is("default", "Ready").await;
    }
    ns.reaches(&without_sockets, Reason::Running).await;
}

#[tokio::test]
async fn with_the_canary_down_a_closed_network_proves_nothing() {
    let ns = TestNamespace::new().await;
    let canary = format!("-n {SYSTEM} deployment/sandboxrun-canary");
    let down = patched(&canary, &json!({"replicas": 0}));
    kubectl(&format!("-n {SYSTEM} delete pods -l app.kubernetes.io/component=canary --grace-period=1"), "").ok();
    let policy = ns.policy(json!({"isolation": {"proofTimeoutSeconds": 8}})).await;
    assert_never_sent(&ns.run(json!({"policyName": policy, "code": ""})).await, "sandboxrun-canary");
    drop(down);
    kubectl(&format!("rollout status {canary} --timeout=2m"), "").ok();
}

#[tokio::test]
async fn a_pod_that_gains_a_token_a_variable_or_a_sidecar_at_admission_is_refused() {
    let ns = TestNamespace::new().await;
    let sidecar = "dyn({'name': dyn('mesh'), 'image': dyn(object.spec.containers[0].image), 'resources': dyn({'limits': {'cpu': '10m', \
        'memory': '16Mi'}}), 'securityContext': dyn({'allowPrivilegeEscalation': dyn(false), 'capabilities': dyn({'drop': ['ALL']})})})";
    let token = "dyn({'name': dyn('cloud-token'), 'projected': dyn({'sources': [{'serviceAccountToken': {'path': 'token'}}]})})";
    let injections = [
        ("/spec/volumes/-", token, "cloud-token"),
        ("/spec/containers/0/env", "[{'name': 'CLOUD_KEY', 'value': 'made-up'}]", "CLOUD_KEY"),
        ("/spec/containers/-", sidecar, "mesh"),
    ];
    for (path, value, gained) in injections {
        let policy = ns.policy(json!({})).await;
        let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1beta1", "kind": kind, "metadata": {"name": policy}, "spec": spec});
        let injector = json!({
            "reinvocationPolicy": "Never",
            "matchConstraints": {"resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}]},
            "matchConditions": [{"name": "ours", "expression": format!("has(object.metadata.annotations) && object.metadata.annotations.exists(key, object.metadata.annotations[key] == '{policy}')")}],
            "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": format!("[JSONPatch{{op: 'add', path: '{path}', value: {value}}}]")}}],
        });
        let _injector = created(&object("MutatingAdmissionPolicy", injector));
        let _binding = created(&object("MutatingAdmissionPolicyBinding", json!({"policyName": policy})));
        let dry_run = format!("run probe --image=none --annotations=a={policy} --dry-run=server -o json");
        eventually("the injector is loaded", async || {
            let said = kubectl(&dry_run, "");
            (said.stdout + &said.stderr).contains(gained).then_some(())
        })
        .await;
        assert_never_sent(&ns.run(json!({"policyName": policy, "code": ""})).await, gained);
        eventually("the pod is gone", async || ns.pods_of(&policy).await.is_empty().then_some(())).await;
    }
}

#[tokio::test]
async fn a_class_named_kata_whose_handler_is_runc_is_refused() {
    let ns = TestNamespace::new().await;
    let _class = created(
        &json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "kata"}, "handler": "runc"}),
    );
    let policy = ns.policy_like("gvisor", json!({"isolation": {"runtimeClassName": "kata"}})).await;
    assert_never_sent(&ns.run(json!({"policyName": policy, "code": ""})).await, "no kernel of its own");
    assert!(has(&ns.run(json!({"policyName": "gvisor", "code": ""})).await, Control::SeparateKernel));
}
