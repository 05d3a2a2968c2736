use std::time::Duration;

use sandboxrun_fixtures::{policy, run};
use serde_json::{Value, json};

use super::*;

fn task_policy() -> Value {
    json!({"runtimes": [{"name": "python", "command": ["bash"], "extension": "sh", "allowedImages": ["r.test/evals/"]}]})
}

#[test]
fn an_approval_needs_a_digest_unless_the_workspace_keeps_the_image() {
    let mut policy: SandboxPolicy = policy(&task_policy());
    policy.spec.approval.required = true;
    policy.spec.storage = Some(Storage::default());
    policy.spec.workspaces = Some(WorkspaceRules::default());
    let pinned = format!("r.test/evals/a:1@sha256:{}", "0".repeat(64));
    let kept = WorkspaceImage { reference: pinned.clone(), ..WorkspaceImage::default() };
    let image_of = |image: &str, kept| {
        let run = run(&json!({"image": image, "requester": "me", "workspace": {"name": "w"}}));
        plan_in_workspace(&run, &policy, kept).map(|plan| plan.template.runtime.image)
    };

    assert!(matches!(image_of("r.test/evals/a:1", None), Err(Denial::NoDigest { .. })));
    assert_eq!(image_of(&pinned, None), Ok(pinned.clone()));
    assert_eq!(image_of("r.test/evals/a:1", Some(&kept)), Ok(pinned.clone()));
    assert!(matches!(image_of("r.test/evals/a:2", Some(&kept)), Err(Denial::OtherImage { .. })));
}

#[test]
fn what_the_policy_does_not_allow_is_denied_with_the_cause() {
    let sha256 = "0".repeat(64);
    let table = [
        (json!({"runtime": "ruby"}), json!({}), "no runtime \"ruby\"; set spec.runtime to one of: python"),
        (
            json!({"limits": {"memory": "8Gi"}}),
            json!({"limits": {"max": {"memory": "2Gi"}}}),
            "limits.memory 8Gi is above the 2Gi",
        ),
        (
            json!({"limits": {"memory": "128Mi"}}),
            json!({"limits": {"min": {"memory": "256Mi"}}}),
            "limits.memory 128Mi is below the 256Mi",
        ),
        (json!({"limits": {"cpu": "1001m"}}), json!({}), "limits.cpu 1001m is above the 1 "),
        (json!({"limits": {"processes": 9}}), json!({"limits": {"default": {"processes": 8}}}), "is above the 8 "),
        (json!({"network": {"mode": "Loopback"}}), json!({}), "does not allow network.mode Loopback"),
        (json!({"ttlSecondsAfterFinished": -1}), json!({"ttl": {"maxSeconds": 60}}), "at most 60 s"),
        (json!({"ttlSecondsAfterFinished": 61}), json!({"ttl": {"maxSeconds": 60}}), "at most 60 s"),
        (json!({}), json!({"revoked": ["someone"]}), "add the line `requester:"),
        (json!({}), json!({"approval": {"required": true}}), "add the line `requester:"),
        (json!({}), json!({"budget": {"perRequester": {"maxRuns": 1}}}), "add the line `requester:"),
        (json!({"files": [{"path": "a", "sha256": sha256}]}), json!({}), "has no storage"),
        (json!({"image": "r.test/evals/a"}), json!({}), "add its repository to a runtime's allowedImages"),
        (json!({"image": "r.test/other/a"}), task_policy(), "does not allow the image r.test/other/a"),
        (json!({"image": "r.test/evals/../a"}), task_policy(), "is no image reference"),
        (json!({}), task_policy(), "has no image of its own"),
        (json!({"tools": [{"name": "a"}]}), json!({}), "does not allow calls to tools"),
        (json!({"tools": [{"name": "a"}]}), json!({"toolCalls": {"names": []}}), "does not allow the tool \"a\""),
        (json!({"tools": [{"name": "a"}]}), json!({"toolCalls": {}}), "add the line `requester:"),
    ];
    for (spec, rules, cause) in table {
        let denial = plan(&run(&spec), &policy(&rules)).unwrap_err().to_string();
        assert!(denial.contains(cause), "{denial}");
    }
}

#[test]
fn a_limit_left_out_is_the_default_and_never_above_the_maximum() {
    let rules = json!({"limits": {"default": {"cpu": "250m"}, "max": {"memory": "128Mi", "timeoutSeconds": 600}}});
    let limits = plan(&run(&json!({"limits": {"timeoutSeconds": 600}})), &policy(&rules)).unwrap().limits;
    assert_eq!((limits.cpu_millis, limits.memory_bytes, limits.timeout_seconds), (250, 128 << 20, 600));
    assert_eq!((limits.processes, limits.scratch_bytes, limits.output_bytes), (256, 256 << 20, 64 << 10));
}

#[test]
fn a_run_in_a_workspace_gets_two_minutes_where_the_policy_allows_that_and_has_no_default() {
    let table = [
        (json!({}), json!({"max": {"timeoutSeconds": 600}}), 120),
        (json!({}), json!({"max": {"timeoutSeconds": 60}}), 60),
        (json!({}), json!({}), 30),
        (json!({}), json!({"default": {"timeoutSeconds": 10}, "max": {"timeoutSeconds": 600}}), 10),
        (json!({"timeoutSeconds": 5}), json!({"max": {"timeoutSeconds": 600}}), 5),
    ];
    for (asked, limits, seconds) in table {
        let storage = json!({"bucket": "runs", "secretName": "keys"});
        let policy = policy(&json!({"limits": limits, "workspaces": {}, "storage": storage}));
        let run = run(&json!({"limits": asked, "workspace": {"name": "w"}}));
        assert_eq!(plan(&run, &policy).unwrap().limits.timeout_seconds, seconds, "{asked} {limits}");
    }
    let roomy = policy(&json!({"limits": {"max": {"timeoutSeconds": 600}}}));
    assert_eq!(plan(&run(&json!({})), &roomy).unwrap().limits.timeout_seconds, 30);
}

#[test]
fn a_memory_limit_left_out_is_never_below_the_minimum() {
    let memory = |least: &str| {
        plan(&run(&json!({})), &policy(&json!({"limits": {"min": {"memory": least}}}))).unwrap().limits.memory_bytes
    };
    assert_eq!([memory("256Mi"), memory("2Gi")], [1 << 30, 2 << 30]);
}

#[test]
fn only_cpu_memory_and_scratch_change_the_pod_template() {
    let template = |limits: Value| plan(&run(&json!({"limits": limits})), &policy(&json!({}))).unwrap().template;
    assert_eq!(
        template(json!({})),
        template(json!({"timeoutSeconds": 1, "processes": 2, "outputSize": "1Ki", "memory": "1024Mi"}))
    );
    for other in [json!({"cpu": "500m"}), json!({"memory": "64Mi"}), json!({"scratchSize": "1Mi"})] {
        assert_ne!(template(json!({})), template(other));
    }
}

#[test]
fn the_ttl_can_be_switched_off_unless_the_policy_has_a_maximum() {
    let ttl = |asked: Value, rules: Value| {
        let policy: SandboxPolicy = policy(&json!({"ttl": rules}));
        ttl_seconds(serde_json::from_value(asked).unwrap(), Some(&policy.spec))
    };
    assert_eq!(ttl(json!(null), json!({})), Some(600));
    assert_eq!(ttl(json!(null), json!({"defaultSeconds": 5})), Some(5));
    assert_eq!(ttl(json!(-1), json!({})), None);
    assert_eq!(ttl(json!(-1), json!({"maxSeconds": 60})), Some(60));
    assert_eq!(ttl(json!(90), json!({"maxSeconds": 60})), Some(60));
}

#[test]
fn cost_follows_reserved_resources_and_stops_at_the_timeout() {
    let rules = json!({"prices": {"perRun": "0.01", "perCpuHour": "3.6", "perGiBHour": "7.2"}});
    let spec = json!({"limits": {"cpu": "500m", "memory": "256Mi", "timeoutSeconds": 10}});
    let rate = plan(&run(&spec), &policy(&rules)).unwrap().rate.unwrap();
    assert_eq!(rate.cost(Duration::from_secs(2)).to_string(), "0.012");
    assert_eq!(rate.cost(Duration::from_secs(99)).to_string(), "0.02");
    assert_eq!(Money(10_000_000_000).to_string(), "10");
}

#[test]
fn a_guardrail_matches_code_in_either_encoding_and_the_command_line() {
    let rules = policy::<SandboxPolicy>(&json!({"guardrails": [{"pattern": r"rm\s+-rf", "message": "no wiping"}]}))
        .spec
        .guardrails;
    let vet = |spec: Value| content::vet(&run(&spec), &rules);
    assert_eq!(vet(json!({})), Ok(()));
    for spec in
        [json!({"code": "rm  -rf /"}), json!({"codeBase64": "cm0g\nLXJm"}), json!({"command": ["rm"], "args": ["-rf"]})]
    {
        assert!(vet(spec).unwrap_err().to_string().ends_with("no wiping"));
    }
    assert!(vet(json!({"codeBase64": "a"})).unwrap_err().to_string().contains("not valid base64"));
}
